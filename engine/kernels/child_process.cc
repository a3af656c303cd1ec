#include "engine/kernels/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/cleanup/cleanup.h"

namespace moe {
namespace {

constexpr size_t kMaxLineBytes = 1 << 16;

int MillisecondsUntil(std::optional<LineChannel::Clock::time_point> deadline) {
  if (!deadline) return -1;
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(*deadline - LineChannel::Clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

// Gives 0 or an errno.
int SpawnWithSocket(const std::vector<std::string>& command, int socket, pid_t& pid) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  if (const int error = posix_spawn_file_actions_init(&actions)) return error;
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  if (const int error = posix_spawn_file_actions_adddup2(&actions, socket, ChildProcess::kSocket))
    return error;
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (const int error =
            posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0))
      return error;
  }
  return posix_spawn(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
}

}  // namespace

bool LineChannel::Send(std::string_view line) const {
  std::string text(line.substr(0, kMaxLineBytes - 1));
  std::ranges::replace(text, '\n', ' ');
  text += '\n';
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

StatusOr<std::string> LineChannel::Receive(std::optional<Clock::time_point> deadline) {
  while (received_.find('\n') == std::string::npos) {
    if (received_.size() > kMaxLineBytes) return Unavailable("a line is too long");
    pollfd readable{socket_, POLLIN, 0};
    const int ready = poll(&readable, 1, MillisecondsUntil(deadline));
    if (ready == 0) return absl::DeadlineExceededError("no answer came");
    std::array<char, 1024> bytes{};
    const ssize_t count = ready < 0 ? -1 : read(socket_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return Unavailable("the other end has gone");
    received_.append(bytes.data(), count);
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError("make a socket");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  auto child = std::make_unique<ChildProcess>(std::move(ours));
  pid_t pid = 0;
  if (const int error = SpawnWithSocket(command, theirs.get(), pid))
    return SystemError(Cat("start ", command.front()), error);
  child->pid_ = pid;
  return child;
}

ChildProcess::~ChildProcess() {
  // A host that reaps its children itself may have freed the id for another process.
  if (pid_ == 0 || waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(pid_, SIGKILL);
  Reap();
}

std::optional<int> ChildProcess::Reap() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  pid_t reaped = -1;
  do {
    reaped = waitpid(pid, &status, 0);
  } while (reaped < 0 && errno == EINTR);
  return reaped == pid ? std::optional(status) : std::nullopt;
}

}  // namespace moe
