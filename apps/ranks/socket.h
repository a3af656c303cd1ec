#pragma once

// Non-blocking TCP sockets.

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ranks/wire.h"

namespace moe::launch {

// IPv4 or IPv6. Its bytes may be sent to another machine of the same kind.
class Address {
 public:
  // All that `host` stands for, IPv4 first. Throws when there is none.
  static std::vector<Address> Resolve(const std::string& host, int port);

  int port() const;
  Address WithPort(int port) const;
  bool loopback() const;
  // Every interface of this family, at this port.
  Address Everywhere() const;

 private:
  friend class Socket;
  bool v6() const { return any_.sa_family == AF_INET6; }
  socklen_t bytes() const { return v6() ? sizeof v6_ : sizeof v4_; }

  union {
    sockaddr_in6 v6_ = {};
    sockaddr_in v4_;
    sockaddr any_;
  };
};

class Socket {
 public:
  // Throws when the address cannot be had.
  static Socket Listen(const Address& address);
  // Not open when nobody accepts by `end`.
  static Socket Connect(const Address& address, Clock::time_point end);

  Socket() = default;
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  bool open() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  Address local_address() const;
  Address peer_address() const;

  // Not open when nobody is waiting.
  Socket Accept() const;

  // These move what they can without waiting, and drop it from `rest`. False when the connection
  // has ended.
  bool Send(std::span<const std::byte>& rest) const;
  bool Receive(std::span<std::byte>& rest) const;
  // False unless all is moved by `end`.
  bool SendAll(std::span<const std::byte> bytes, Clock::time_point end) const;
  bool ReceiveAll(std::span<std::byte> bytes, Clock::time_point end) const;

 private:
  explicit Socket(int descriptor);
  static Socket Open(const Address& address);
  bool Await(short events, Clock::time_point end) const;

  int descriptor_ = -1;
};

// Waits until one of `sockets` is ready, and is false if `end` comes first.
bool Poll(std::span<pollfd> sockets, Clock::time_point end);

}  // namespace moe::launch
