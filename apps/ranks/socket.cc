#include "ranks/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace moe::launch {
namespace {

void Enable(int descriptor, int level, int option) {
  const int on = 1;
  setsockopt(descriptor, level, option, &on, sizeof on);
}

template <typename Byte>
bool Advance(std::span<Byte>& rest, ssize_t moved) {
  if (moved < 0) return errno == EAGAIN || errno == EINTR;
  rest = rest.subspan(moved);
  return moved > 0;
}

}  // namespace

std::vector<Address> Address::Resolve(const std::string& host, int port) {
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &found); error != 0) {
    Fail("cannot find rank 0's machine, \"", host, "\": ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address address;
    std::memcpy(&address.v6_, entry->ai_addr, std::min<size_t>(entry->ai_addrlen, sizeof v6_));
    addresses.push_back(address.WithPort(port));
  }
  std::ranges::stable_partition(addresses, [](const Address& address) { return !address.v6(); });
  return addresses;
}

int Address::port() const { return ntohs(v6() ? v6_.sin6_port : v4_.sin_port); }

Address Address::WithPort(int port) const {
  Address address = *this;
  (v6() ? address.v6_.sin6_port : address.v4_.sin_port) = htons(port);
  return address;
}

bool Address::loopback() const {
  return v6() ? IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr)
              : ntohl(v4_.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

Address Address::Everywhere() const {
  Address address;
  address.any_.sa_family = any_.sa_family;
  return address.WithPort(port());
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (open()) Enable(descriptor_, IPPROTO_TCP, TCP_NODELAY);
}

Socket& Socket::operator=(Socket&& other) noexcept {
  const Socket old(std::move(*this));
  descriptor_ = std::exchange(other.descriptor_, -1);
  return *this;
}

Socket::~Socket() {
  if (open()) close(descriptor_);
}

Socket Socket::Open(const Address& address) {
  Socket made(socket(address.any_.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made.open()) Fail("cannot open a socket: ", std::strerror(errno));
  // Or the connections of a job that has just ended would hold its port for a minute.
  Enable(made.descriptor_, SOL_SOCKET, SO_REUSEADDR);
  return made;
}

Socket Socket::Listen(const Address& address) {
  Socket made = Open(address);
  if (bind(made.descriptor_, &address.any_, address.bytes()) != 0 ||
      listen(made.descriptor_, SOMAXCONN) != 0) {
    Fail("cannot listen on port ", address.port(), ": ", std::strerror(errno),
         "; ENGINE_PORT chooses another");
  }
  return made;
}

Socket Socket::Connect(const Address& address, Clock::time_point end) {
  Socket made = Open(address);
  if (connect(made.descriptor_, &address.any_, address.bytes()) != 0 && errno != EINPROGRESS) {
    return {};
  }
  if (!made.Await(POLLOUT, end)) return {};
  // A refused socket has no peer. One that calls an idle port of its own machine may get itself.
  const Address local = made.local_address();
  const Address peer = made.peer_address();
  if (peer.port() == 0 || std::memcmp(&local.any_, &peer.any_, local.bytes()) == 0) return {};
  return made;
}

Address Socket::local_address() const {
  Address address;
  socklen_t bytes = sizeof address.v6_;
  getsockname(descriptor_, &address.any_, &bytes);
  return address;
}

Address Socket::peer_address() const {
  Address address;
  socklen_t bytes = sizeof address.v6_;
  getpeername(descriptor_, &address.any_, &bytes);
  return address;
}

Socket Socket::Accept() const {
  const int descriptor = accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (descriptor < 0 && (errno == EMFILE || errno == ENFILE)) {
    Fail("cannot accept a connection: ", std::strerror(errno), "; each peer takes two");
  }
  return Socket(descriptor);
}

bool Socket::Send(std::span<const std::byte>& rest) const {
  return rest.empty() || Advance(rest, send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL));
}

bool Socket::Receive(std::span<std::byte>& rest) const {
  return rest.empty() || Advance(rest, recv(descriptor_, rest.data(), rest.size(), 0));
}

bool Socket::SendAll(std::span<const std::byte> bytes, Clock::time_point end) const {
  while (Send(bytes) && !bytes.empty() && Await(POLLOUT, end)) {
  }
  return bytes.empty();
}

bool Socket::ReceiveAll(std::span<std::byte> bytes, Clock::time_point end) const {
  while (Receive(bytes) && !bytes.empty() && Await(POLLIN, end)) {
  }
  return bytes.empty();
}

bool Socket::Await(short events, Clock::time_point end) const {
  pollfd one = {descriptor_, events};
  return Poll({&one, 1}, end);
}

bool Poll(std::span<pollfd> sockets, Clock::time_point end) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
    const int ready = poll(sockets.data(), sockets.size(), std::clamp<int64_t>(left, 0, 60000));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) Fail("cannot wait for sockets: ", std::strerror(errno));
    if (Clock::now() >= end) return false;
  }
}

}  // namespace moe::launch
