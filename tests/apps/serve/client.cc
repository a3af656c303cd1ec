#include "tests/apps/serve/client.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <sstream>
#include <thread>

namespace moe::test {

Words Reply::events() const {
  constexpr std::string_view kData = "data: ";
  Words events;
  for (size_t at = 0; at < body.size();) {
    const size_t end = body.find("\n\n", at);
    if (end == std::string::npos || body.compare(at, kData.size(), kData) != 0) {
      throw std::runtime_error("not an event: " + body.substr(at));
    }
    events.push_back(body.substr(at + kData.size(), end - at - kData.size()));
    at = end + 2;
  }
  return events;
}

Client::Client(int port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const timeval patience = {.tv_sec = 60};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return;
  close(socket_);
  throw std::runtime_error("cannot connect");
}

Client::~Client() { close(socket_); }

void Client::Send(std::string_view bytes) const {
  if (send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    throw std::runtime_error("cannot send");
  }
}

void Client::SendPost(const std::string& path, const std::string& body,
                      const std::string& headers) const {
  Send("POST " + path + " HTTP/1.1\r\nContent-Length: " + std::to_string(body.size()) + "\r\n" +
       headers + "\r\n" + body);
}

void Client::Fill() {
  char bytes[16384];
  const ssize_t count = recv(socket_, bytes, sizeof bytes, 0);
  if (count <= 0) throw std::runtime_error("the response ends early: " + unread_);
  unread_.append(bytes, count);
}

std::string Client::ReadBytes(size_t count) {
  while (unread_.size() < count) Fill();
  std::string bytes = unread_.substr(0, count);
  unread_.erase(0, count);
  return bytes;
}

std::string Client::ReadUntil(std::string_view end) {
  while (unread_.find(end) == std::string::npos) Fill();
  std::string bytes = ReadBytes(unread_.find(end));
  ReadBytes(end.size());
  return bytes;
}

Reply Client::Read() {
  constexpr std::string_view kLength = "Content-Length: ";
  Reply reply{.head = ReadUntil("\r\n\r\n")};
  reply.status = std::stoi(reply.head.substr(reply.head.find(' ')));
  if (const size_t at = reply.head.find(kLength); at != std::string::npos) {
    reply.body = ReadBytes(std::stoul(reply.head.substr(at + kLength.size())));
    return reply;
  }
  for (size_t size = 1; size > 0; ReadBytes(2)) {
    size = std::stoul(ReadUntil("\r\n"), nullptr, 16);
    reply.body += ReadBytes(size);
  }
  return reply;
}

Reply Client::Get(const std::string& path, const std::string& headers) {
  Send("GET " + path + " HTTP/1.1\r\n" + headers + "\r\n");
  return Read();
}

Reply Client::Post(const std::string& path, const std::string& body, const std::string& headers) {
  SendPost(path, body, headers);
  return Read();
}

void ServeTest::Serve(const Words& options, const Launch& launch, Setting setting) {
  const Words command = Words{"serve", served_,     "--port", "0",        "--dtype",
                              "f32",   "--threads", "1",      "--device", launch.device} +
                        options;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  setting.output = ends[1];
  if (launch.launcher == Launcher::kTorchrun) {
    processes_ = StartAsTorchrun(std::vector(launch.ranks, command), launch.ranks, setting);
  } else {
    processes_.push_back(Start(command + Words{"--ranks", std::to_string(launch.ranks)}, setting));
  }
  close(ends[1]);
  std::string line;
  for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) line += c;
  close(ends[0]);
  constexpr std::string_view kAnnouncement = "listening on http://127.0.0.1:";
  if (!line.starts_with(kAnnouncement)) throw std::runtime_error(processes_[0]->Wait().err);
  port_ = std::stoi(line.substr(kAnnouncement.size()));
}

Json ServeTest::Ask(const Json& request, const std::string& path) const {
  const Reply reply = Client(port_).Post(path, request.dump());
  if (reply.status != 200) throw std::runtime_error(reply.body);
  return reply.json();
}

double ServeTest::Metric(const std::string& start) const {
  std::istringstream page(Client(port_).Get("/metrics").body);
  double sum = 0;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with(start)) sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

void ServeTest::AwaitMetric(const std::string& start, double value) const {
  for (int tries = 0; Metric(start) != value; ++tries) {
    if (tries == 3000) throw std::runtime_error(start + " is " + std::to_string(Metric(start)));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace moe::test
