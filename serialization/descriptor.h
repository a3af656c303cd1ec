#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "ops/base/status.h"

namespace moe {

// Owns a file descriptor, or the -1 of a failed open.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_;
};

// "cannot `action`: " and the system's reason.
inline Status SystemError(std::string_view action, int error = errno) {
  const std::string message = Cat("cannot ", action, ": ", std::generic_category().message(error));
  if (error == ENOENT) return NotFound(message);
  return error == ENOMEM ? OutOfMemory(message) : Unavailable(message);
}

}  // namespace moe
