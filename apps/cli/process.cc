#include "cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <sstream>

#include "cli/console.h"
#include "cli/stopwatch.h"

namespace moe::cli {
namespace {

constexpr double kNoticeSeconds = 3;
constexpr int kPollMilliseconds = 500;
constexpr size_t kKeptBytes = 1 << 14;
constexpr size_t kCauseBytes = 300;

// Returns errno, or 0.
int Spawn(const std::vector<std::string>& arguments, int error_descriptor, pid_t& child) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, error_descriptor, STDERR_FILENO);

  sigset_t ignored_by_us;
  sigemptyset(&ignored_by_us);
  sigaddset(&ignored_by_us, SIGPIPE);
  sigaddset(&ignored_by_us, SIGXFSZ);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &ignored_by_us);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  const int error = posix_spawnp(&child, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

// Reads until the writer is gone, and returns the end of what it wrote.
std::string Drain(int descriptor, const std::string& notice) {
  const Stopwatch stopwatch;
  bool noticed = false;
  std::string tail;
  std::array<char, 4096> block;
  while (true) {
    if (!noticed && stopwatch.seconds() > kNoticeSeconds) {
      Note(notice);
      noticed = true;
    }
    pollfd readable = {descriptor, POLLIN, 0};
    if (poll(&readable, 1, kPollMilliseconds) <= 0) continue;
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count <= 0) return tail;
    tail.append(block.data(), count);
    if (tail.size() > kKeptBytes) tail.erase(0, tail.size() - kKeptBytes);
  }
}

// Drops the escape sequences that colour text.
std::string Uncoloured(std::string text) {
  for (size_t start = 0; (start = text.find("\033[", start)) != std::string::npos;) {
    const size_t last = text.find_first_not_of("0123456789;", start + 2);
    text.erase(start, last == std::string::npos ? last : last + 1 - start);
  }
  return text;
}

// The last line that names an error, as a Python traceback ends, or else the last of all.
std::string CauseIn(const std::string& output) {
  std::string last;
  std::string named;
  std::istringstream lines(Uncoloured(output));
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) last = line;
    if (line.find("Error:") != std::string::npos) named = line;
  }
  return (named.empty() ? last : named).substr(0, kCauseBytes);
}

}  // namespace

std::string RunProgram(const std::vector<std::string>& arguments, const std::string& notice) {
  const std::string& name = arguments.front();
  const bool terminal = isatty(STDERR_FILENO) != 0;
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return std::strerror(errno);
  if (terminal) Note(notice);
  pid_t child = 0;
  const int error = Spawn(arguments, terminal ? STDERR_FILENO : ends[1], child);
  close(ends[1]);
  std::string cause = CauseIn(Drain(ends[0], notice));
  close(ends[0]);
  if (error == ENOENT) return Cat("`", name, "` is not on PATH");
  if (error != 0) return Cat("cannot start `", name, "`: ", std::strerror(error));

  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return "";
  if (!cause.empty()) return cause;
  return WIFEXITED(status) ? Cat("`", name, "` ended with status ", WEXITSTATUS(status))
                           : Cat("`", name, "` was ended by signal ", WTERMSIG(status));
}

}  // namespace moe::cli
