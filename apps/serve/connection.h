#pragma once

#include <httplib.h>

#include <array>
#include <chrono>
#include <string>

namespace moe::serve {

// A flag that poll can wait for. It stays raised.
class Alarm {
 public:
  Alarm();
  ~Alarm();
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  void Raise() const;
  bool raised() const;
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// A client's socket, which it owns, as httplib's stream. Unlike httplib's own, it bounds the bytes
// and the time that a request may take, and sends a response in one piece.
class Connection final : public httplib::Stream {
 public:
  // `abort` ends every wait.
  Connection(int socket, const Alarm& abort);
  ~Connection() override;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // False if the client leaves, stays silent for too long, or is silent when `closing` is raised.
  bool AwaitRequest(const Alarm& closing);
  // How much more may be read of this request.
  void Allow(int64_t bytes) { allowance_ = bytes; }
  bool exhausted() const { return allowance_ == 0; }
  // Of this request, with its line end.
  int64_t longest_line() const { return lines_.longest; }
  bool Flush();
  bool ClientLeft() const;
  // Closing with unread bytes would reset the connection, and the client might lose the response.
  // This drops what still comes, for a moment.
  void Linger();

  ssize_t read(char* data, size_t size) override;
  ssize_t write(const char* data, size_t size) override;
  bool is_readable() const override { return true; }
  bool is_writable() const override { return !broken_; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  // httplib asks only to refuse a descriptor that is too high for select, which we do not use.
  socket_t socket() const override { return 0; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Lines {
    int64_t ended = 0;
    int64_t current = 0;
    int64_t longest = 0;
  };

  bool Await(short events, Clock::time_point deadline, const Alarm& alarm) const;
  bool Receive(Clock::time_point deadline, const Alarm& alarm);

  int socket_;
  const Alarm& abort_;
  std::array<char, 16384> received_;
  std::string_view unread_;
  std::string unsent_;
  int64_t allowance_ = 0;
  Lines lines_;
  Clock::time_point request_deadline_;
  bool broken_ = false;
};

// How long a client may stay idle, take over a request, or leave a response unread.
inline constexpr std::chrono::seconds kClientPatience{30};

}  // namespace moe::serve
