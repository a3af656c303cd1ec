#include "cli/console.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "engine/c_api.h"

namespace moe::cli {
namespace {

std::atomic<bool> verbose = false;

void ShowLog(void* /*user*/, moe_severity severity, const char* message, size_t length) {
  const std::string_view text(message, length);
  if (severity == MOE_WARNING) {
    Complain("warning: ", text);
  } else if (verbose) {
    Note(text);
  }
}

}  // namespace

void SetUpConsole() {
  // A closed standard stream would give its number to the next file that we open.
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  moe_set_log_callback(ShowLog, nullptr);
}

void BeVerbose() { verbose = true; }

int WriteAll(int descriptor, std::string_view text) noexcept {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable = {descriptor, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

void WriteToOutput(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error == EPIPE) throw QuietFailure();  // As after `| head`, where the reader has enough.
  if (error != 0) throw Failure("cannot write to standard output: ", std::strerror(error));
}

bool OutputHasRoom() {
  pollfd writable = {STDOUT_FILENO, POLLOUT, 0};
  return poll(&writable, 1, 0) > 0;
}

void WriteToError(std::string_view text) noexcept { WriteAll(STDERR_FILENO, text); }

void RedrawLine(std::string_view text) {
  // A line that wraps could not be erased.
  winsize size = {};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  WriteToError(Cat("\r\033[K", text.substr(0, known ? size.ws_col - 1 : 79)));
}

void WriteComplaint(std::string_view message) noexcept {
  constexpr std::string_view kPrefix = "engine: ";
  std::array<char, 2 * PATH_MAX> line;  // On the stack, since memory may have run out.
  message = message.substr(0, line.size() - kPrefix.size() - 1);
  char* end = std::ranges::copy(kPrefix, line.data()).out;
  end =
      std::ranges::replace_copy_if(message, end, [](unsigned char c) { return c < ' '; }, ' ').out;
  *end++ = '\n';
  WriteToError({line.data(), end});
}

std::string ReadAll(const std::string& path) {
  const bool standard = path == "-";
  const auto failure = [&] {
    const char* cause = std::strerror(errno);
    return Failure("cannot read ", standard ? "standard input" : path, ": ", cause);
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> opened(
      standard ? nullptr : std::fopen(path.c_str(), "rbe"), std::fclose);
  FILE* file = standard ? stdin : opened.get();
  if (file == nullptr) throw failure();

  std::string bytes;
  std::array<char, 1 << 16> block;
  while (std::feof(file) == 0) {
    const size_t count = std::fread(block.data(), 1, block.size(), file);
    if (std::ferror(file) != 0) throw failure();
    bytes.append(block.data(), count);
  }
  return bytes;
}

}  // namespace moe::cli
