#include "cli/data/data_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

namespace moe::cli {

DataFile::DataFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  const auto unreadable = [&] {
    const char* cause = std::strerror(errno);
    return Failure("cannot read ", path_, ": ", cause);
  };
  if (path_ != "-" && stat(path_.c_str(), &status) != 0) throw unreadable();
  if (S_ISDIR(status.st_mode)) throw Failure(path_, ": it is a folder, expected one file");
  if (!S_ISREG(status.st_mode)) {
    throw Failure(path_, ": a stream cannot be shuffled or read again; save the data in a file");
  }
  if (status.st_size == 0) throw Failure(path_, ": the file is empty");
  size_ = status.st_size;
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw unreadable();
}

DataFile::~DataFile() { close(descriptor_); }

std::string DataFile::Read(int64_t offset, int64_t count) const {
  std::string bytes(std::max<int64_t>(0, std::min(count, size_ - offset)), '\0');
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t got = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      const char* cause = got == 0 ? "it has become shorter" : std::strerror(errno);
      throw Failure("cannot read ", path_, ": ", cause);
    }
  }
  return bytes;
}

Failure DataFile::FailureAt(int64_t offset, std::string_view cause) const {
  constexpr int64_t kPieceBytes = 1 << 20;
  int64_t line = 1;
  for (int64_t start = 0; start < offset; start += kPieceBytes) {
    const std::string piece = Read(start, std::min(kPieceBytes, offset - start));
    for (size_t at = piece.find('\n'); at != std::string::npos; at = piece.find('\n', at + 1))
      ++line;
  }
  return Failure(path_, ":", line, ": ", cause);
}

}  // namespace moe::cli
