#pragma once

namespace moe::test {

// A port of the loopback address that the system gives to no other test while this lives. A process
// that is told its number can still listen on it, with SO_REUSEADDR.
class ReservedPort {
 public:
  ReservedPort();
  ~ReservedPort();
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;

  int number() const { return number_; }

 private:
  int socket_;  // Bound, and never listening.
  int number_ = 0;
};

}  // namespace moe::test
