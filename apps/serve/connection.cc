#include "serve/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace moe::serve {
namespace {

constexpr std::chrono::seconds kLingerTime{2};

bool HasNow(int descriptor, short events) {
  pollfd watched = {descriptor, events, 0};
  return poll(&watched, 1, 0) > 0;
}

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Alarm::Alarm() : descriptor_(eventfd(0, EFD_CLOEXEC)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
}
Alarm::~Alarm() { close(descriptor_); }
void Alarm::Raise() const { eventfd_write(descriptor_, 1); }
bool Alarm::raised() const { return HasNow(descriptor_, POLLIN); }

Connection::Connection(int socket, const Alarm& abort) : socket_(socket), abort_(abort) {
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Connection::~Connection() { close(socket_); }

bool Connection::AwaitRequest(const Alarm& closing) {
  if (unread_.empty() && !Receive(Clock::now() + kClientPatience, closing)) return false;
  request_deadline_ = Clock::now() + kClientPatience;
  lines_ = {};
  return true;
}

bool Connection::Flush() {
  for (std::string_view rest = unsent_; !rest.empty() && !broken_;) {
    const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
      rest.remove_prefix(sent);
    } else {
      broken_ = !WouldBlock() || !Await(POLLOUT, Clock::now() + kClientPatience, abort_);
    }
  }
  unsent_.clear();
  return !broken_;
}

bool Connection::ClientLeft() const {
  return broken_ || HasNow(socket_, POLLRDHUP) || abort_.raised();
}

void Connection::Linger() {
  shutdown(socket_, SHUT_WR);
  const Clock::time_point deadline = Clock::now() + kLingerTime;
  while (!broken_ && Clock::now() < deadline && Receive(deadline, abort_)) {
  }
}

ssize_t Connection::read(char* data, size_t size) {
  // httplib answers a first line that the stream's end cuts short, but not one that fails.
  if (allowance_ == 0) return lines_.ended == 0 ? 0 : -1;
  // The client may be waiting for a "100 Continue".
  if (unread_.empty() && !(Flush() && Receive(request_deadline_, abort_))) return -1;
  const size_t count = unread_.copy(data, std::min<size_t>(size, allowance_));
  for (const char byte : unread_.substr(0, count)) {
    lines_.longest = std::max(lines_.longest, ++lines_.current);
    if (byte != '\n') continue;
    ++lines_.ended;
    lines_.current = 0;
  }
  unread_.remove_prefix(count);
  allowance_ -= static_cast<int64_t>(count);
  return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* data, size_t size) {
  unsent_.append(data, size);
  return static_cast<ssize_t>(size);
}

bool Connection::Await(short events, Clock::time_point deadline, const Alarm& alarm) const {
  while (true) {
    pollfd watched[] = {{socket_, events, 0}, {alarm.descriptor(), POLLIN, 0}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) return false;
    const int ready = poll(watched, 2, static_cast<int>(left.count()));
    if (ready >= 0 || errno != EINTR) return watched[0].revents != 0;
  }
}

bool Connection::Receive(Clock::time_point deadline, const Alarm& alarm) {
  while (Await(POLLIN, deadline, alarm)) {
    const ssize_t count = recv(socket_, received_.data(), received_.size(), MSG_DONTWAIT);
    if (count < 0 && WouldBlock()) continue;
    if (count <= 0) break;
    unread_ = {received_.data(), static_cast<size_t>(count)};
    return true;
  }
  return false;
}

}  // namespace moe::serve
