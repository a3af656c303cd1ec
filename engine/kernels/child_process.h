#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serialization/descriptor.h"

namespace moe {

// Lines of text, to and from a socket that it does not own.
class LineChannel {
 public:
  using Clock = std::chrono::steady_clock;

  explicit LineChannel(int socket) : socket_(socket) {}

  // False when the other end has gone.
  bool Send(std::string_view line) const;
  // Unavailable when the other end has gone, and DeadlineExceeded when it is late.
  StatusOr<std::string> Receive(std::optional<Clock::time_point> deadline = {});

 private:
  int socket_;
  std::string received_;
};

// A program that has a socket to us as its descriptor kSocket, and no other input or output. It is
// killed when this ends.
class ChildProcess {
 public:
  static constexpr int kSocket = 3;

  static StatusOr<std::unique_ptr<ChildProcess>> Start(const std::vector<std::string>& command);

  explicit ChildProcess(Descriptor socket) : socket_(std::move(socket)), channel_(socket_.get()) {}
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  LineChannel& channel() { return channel_; }
  // Waits for a child that has closed its socket, and gives waitpid's status, if it can be had.
  std::optional<int> Reap();

 private:
  Descriptor socket_;
  LineChannel channel_;
  pid_t pid_ = 0;
};

}  // namespace moe
