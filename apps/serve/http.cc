#include "serve/http.h"

#include <fcntl.h>
#include <httplib.h>
#include <poll.h>

#include <charconv>
#include <condition_variable>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "serve/api_error.h"
#include "serve/bodies.h"
#include "serve/connection.h"

namespace moe::serve {
namespace {

constexpr int64_t kMaxHeadBytes = 64 << 10;
constexpr std::chrono::milliseconds kAcceptPause{10};

class HttpCall final : public Call {
 public:
  HttpCall(Connection& connection, int64_t max_body_bytes)
      : connection_(connection), max_body_bytes_(max_body_bytes) {
    connection_.Allow(kMaxHeadBytes);
  }

  // Takes over a request whose head has been read, and leaves httplib nothing to act on: no path
  // to match, no form to parse, no response to cut into ranges or to compress.
  void Adopt(httplib::Request& request) {
    request_ = &request;
    path_ = std::exchange(request.path, "/");
    request.ranges.clear();
    request.headers.erase("Accept-Encoding");
    request.headers.erase("Content-Type");
    if (!request.has_header("Content-Length") && !chunked()) {
      request.set_header("Content-Length", "0");
    }
    read_to_end_ = !chunked() && Header("Content-Length") == "0";
  }
  void Attach(httplib::Response& response, const httplib::ContentReader* reader) {
    response_ = &response;
    reader_ = reader;
  }
  // Otherwise the next request's start is unknown, and the connection must end.
  bool read_to_end() const { return read_to_end_; }
  // Why httplib refused the request. It gives only a status, and 400 for headers that are too long.
  ApiError Refusal(int status) const {
    const auto over = [](int64_t limit) {
      return " more than " + std::to_string(limit) + " bytes";
    };
    if (status == 414)
      return {414, "the request line has" + over(CPPHTTPLIB_REQUEST_URI_MAX_LENGTH)};
    if (request_ == nullptr && connection_.longest_line() > CPPHTTPLIB_HEADER_MAX_LENGTH) {
      return {431, "a header line has" + over(CPPHTTPLIB_HEADER_MAX_LENGTH)};
    }
    if (request_ == nullptr && connection_.exhausted()) {
      return {431, "the headers have" + over(kMaxHeadBytes)};
    }
    return {status, "the request is not valid HTTP"};
  }

  const std::string& method() const override { return request_->method; }
  const std::string& path() const override { return path_; }
  std::string Header(const std::string& name) const override {
    return request_->get_header_value(name);
  }
  bool ClientLeft() const override { return connection_.ClientLeft(); }

  std::string ReadBody() override {
    const uint64_t declared = DeclaredLength();
    bool too_large = declared > static_cast<uint64_t>(max_body_bytes_);
    std::string body;
    // A chunked or compressed body declares nothing, so its bytes are counted as they come.
    connection_.Allow(2 * max_body_bytes_ + kMaxHeadBytes);
    read_to_end_ = !too_large && (*reader_)([&](const char* data, size_t size) {
      too_large = std::ssize(body) + static_cast<int64_t>(size) > max_body_bytes_;
      if (!too_large) body.append(data, size);
      return !too_large;
    });
    if (read_to_end_) return body;
    if (!too_large && !connection_.exhausted()) throw ApiError(400, "the body could not be read");
    throw ApiError(413, "the body has more than " + std::to_string(max_body_bytes_) + " bytes", "",
                   "request_too_large");
  }

  void Reply(int status, const std::string& type, std::string body) override {
    response_->status = status;
    response_->body = std::move(body);
    response_->set_header("Content-Type", type);
    if (status == 401) response_->set_header("WWW-Authenticate", "Bearer");
    if (status == 429) response_->set_header("Retry-After", "1");
  }

  void Stream(const std::string& type, std::function<bool(const Send&)> write) override {
    response_->status = 200;
    response_->set_header("Cache-Control", "no-cache");
    response_->set_chunked_content_provider(
        type, [this, write = std::move(write)](size_t /*offset*/, httplib::DataSink& sink) {
          const Send send = [&](std::string_view text) {
            // An empty chunk would end the response.
            return (text.empty() || sink.write(text.data(), text.size())) && connection_.Flush();
          };
          if (!write(send)) return false;
          sink.done();
          return true;
        });
  }

 private:
  bool chunked() const { return request_->has_header("Transfer-Encoding"); }

  // Framing that a proxy might read otherwise is refused.
  uint64_t DeclaredLength() const {
    const std::string text = chunked() ? "0" : Header("Content-Length");
    const char* end = text.data() + text.size();
    uint64_t length = 0;
    const auto [stop, error] = std::from_chars(text.data(), end, length);
    const size_t headers =
        request_->headers.count("Content-Length") + request_->headers.count("Transfer-Encoding");
    if (error != std::errc() || stop != end || headers != 1 ||
        (chunked() && strcasecmp(Header("Transfer-Encoding").c_str(), "chunked") != 0)) {
      throw ApiError(400, "the request must have one Content-Length, or else be chunked");
    }
    return length;
  }

  Connection& connection_;
  int64_t max_body_bytes_;
  const httplib::Request* request_ = nullptr;
  httplib::Response* response_ = nullptr;
  const httplib::ContentReader* reader_ = nullptr;
  std::string path_;
  bool read_to_end_ = false;
};

// httplib's handlers are told nothing of their connection.
thread_local HttpCall* current_call = nullptr;

}  // namespace

// httplib reads and writes the messages. The connections are ours, since its own loop has a backlog
// of 5, cuts streams off when it stops, and hides from a handler that its client has left.
class HttpServer::Listener : private httplib::Server {
 public:
  explicit Listener(const HttpOptions& options) : options_(options) {
    // The default, SO_REUSEPORT, would let a second server take half of the first one's clients.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    errno = 0;
    if (options.port == 0) options_.port = bind_to_any_port(options.host);
    if (options.port == 0 ? options_.port < 0 : !bind_to_port(options.host, options.port)) {
      const bool refused = errno == EADDRINUSE || errno == EACCES || errno == EADDRNOTAVAIL;
      const std::string cause = refused ? std::strerror(errno) : "there is no such address";
      throw std::runtime_error("cannot listen on " + options.host + ", port " +
                               std::to_string(options.port) + ": " + cause);
    }
    ::listen(svr_sock_, SOMAXCONN);
    fcntl(svr_sock_, F_SETFL, O_NONBLOCK);
    SetHandlers();
  }
  ~Listener() override {
    Join({});
    close(svr_sock_);
  }

  const HttpOptions& options() const { return options_; }

  void Start(int64_t max_connections, std::function<void(Call&)> handler) {
    handler_ = std::move(handler);
    acceptor_ = std::thread(&Listener::AcceptClients, this, max_connections);
  }

  void Close() const { closing_.Raise(); }

  void Join(std::chrono::steady_clock::time_point deadline) {
    Close();
    if (acceptor_.joinable()) acceptor_.join();
    std::unique_lock lock(mutex_);
    ended_.wait_until(lock, deadline, [&] { return talking_.empty(); });
    abort_.Raise();
    ended_.wait(lock, [&] { return talking_.empty(); });
    done_.clear();
  }

 private:
  void SetHandlers() {
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      current_call->Attach(response, nullptr);
      handler_(*current_call);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const httplib::Request& /*request*/, httplib::Response& response,
                     const httplib::ContentReader& reader) {
      current_call->Attach(response, &reader);
      handler_(*current_call);
    });
    set_error_handler(HandlerWithResponse([](const httplib::Request&, httplib::Response& response) {
      if (response.body.empty()) {
        const ApiError error = current_call->Refusal(response.status);
        response.status = error.status();
        response.set_content(ErrorBody(error), "application/json");
      }
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([this](const httplib::Request&, httplib::Response& response) {
      response.headers.erase("Keep-Alive");
      if (current_call->read_to_end() && !closing_.raised()) return;
      if (!response.has_header("Connection")) response.set_header("Connection", "close");
    });
  }

  void AcceptClients(int64_t max_connections) {
    while (true) {
      pollfd watched[] = {{svr_sock_, POLLIN, 0}, {closing_.descriptor(), POLLIN, 0}};
      poll(watched, 2, -1);
      if (watched[1].revents != 0) break;
      if (!AcceptClient(max_connections)) std::this_thread::sleep_for(kAcceptPause);
    }
    // The descriptor stays, since httplib ends its streams once it has none.
    shutdown(svr_sock_, SHUT_RDWR);
  }

  // False if there is no room, descriptor or thread for one just now.
  bool AcceptClient(int64_t max_connections) {
    std::list<std::jthread> done;
    const std::lock_guard lock(mutex_);
    done.swap(done_);
    if (std::ssize(talking_) >= max_connections) return false;
    const int socket = accept4(svr_sock_, nullptr, nullptr, SOCK_CLOEXEC);
    if (socket < 0) return false;
    const auto self = talking_.emplace(talking_.end());
    try {
      *self = std::jthread([this, socket, self] {
        Talk(socket);
        const std::lock_guard ending(mutex_);
        done_.splice(done_.end(), talking_, self);
        ended_.notify_all();
      });
    } catch (const std::system_error&) {
      talking_.erase(self);
      close(socket);
      return false;
    }
    return true;
  }

  void Talk(int socket) {
    Connection connection(socket, abort_);
    for (bool last = false; !last && connection.AwaitRequest(closing_);) {
      HttpCall call(connection, options_.max_body_bytes);
      current_call = &call;
      bool answered = false;
      try {
        answered = process_request(connection, /*close_connection=*/false, last,
                                   std::bind_front(&HttpCall::Adopt, &call));
      } catch (const std::exception&) {
        last = true;  // Whatever it was, it ends only this connection.
      }
      current_call = nullptr;
      if (!connection.Flush() || !answered) return;
      if (!call.read_to_end()) return connection.Linger();
      last = last || closing_.raised();
    }
  }

  HttpOptions options_;
  std::function<void(Call&)> handler_;
  Alarm closing_;
  Alarm abort_;
  std::thread acceptor_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::list<std::jthread> talking_;
  std::list<std::jthread> done_;  // Yet to be joined.
};

HttpServer::HttpServer(const HttpOptions& options)
    : listener_(std::make_unique<Listener>(options)) {}
HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const std::string& host = listener_->options().host;
  return "http://" + (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" +
         std::to_string(listener_->options().port);
}

void HttpServer::Start(int64_t max_connections, std::function<void(Call&)> handler) {
  listener_->Start(max_connections, std::move(handler));
}
void HttpServer::Close() { listener_->Close(); }
void HttpServer::Join(std::chrono::steady_clock::time_point deadline) { listener_->Join(deadline); }

}  // namespace moe::serve
