#pragma once

// HTTP/1.1, with a thread for each connection. Nothing else depends on the library that speaks it.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace moe::serve {

// One request and its response.
class Call {
 public:
  virtual ~Call() = default;

  virtual const std::string& method() const = 0;
  virtual const std::string& path() const = 0;
  virtual std::string Header(const std::string& name) const = 0;
  // Of a POST. Throws an ApiError if it is malformed or too large.
  virtual std::string ReadBody() = 0;
  virtual bool ClientLeft() const = 0;

  virtual void Reply(int status, const std::string& type, std::string body) = 0;
  // Sends at once. False if the client has left, or has stopped reading.
  using Send = std::function<bool(std::string_view)>;
  // In place of Reply. `write` runs once the handler has returned, and gives false to hang up.
  virtual void Stream(const std::string& type, std::function<bool(const Send&)> write) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes a free one.
  int64_t max_body_bytes = int64_t{4} << 20;
};

class HttpServer {
 public:
  // Takes the port, or throws. Clients wait in the kernel's queue until Start.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();

  // "http://127.0.0.1:8000"
  std::string url() const;

  // Clients beyond `max_connections` wait to be accepted.
  void Start(int64_t max_connections, std::function<void(Call&)> handler);
  // Gives up the port, and hangs up on idle connections. Calls go on.
  void Close();
  // Closes, and waits for the calls. From `deadline` on, their clients seem to have left.
  void Join(std::chrono::steady_clock::time_point deadline);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace moe::serve
