#include "tests/faults/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace moe::test {
namespace {

// One thread writes at a time.
constinit std::atomic<bool> disk_faulty = false;
constinit DiskFault disk_fault;
constinit DiskReport disk_report = {0, ""};

bool RefusesCall(const char* call, bool needs_room = true) {
  if (!disk_faulty) return false;
  const int place = disk_report.calls++;
  if (place == disk_fault.place) disk_report.refused = call;
  const bool full = disk_fault.stays_full && *disk_report.refused != '\0';
  if (place != disk_fault.place && !(full && needs_room)) return false;
  errno = ENOSPC;
  return true;
}

mode_t KindOfFile(int fd) {
  struct stat info = {};
  return disk_faulty && fstat(fd, &info) == 0 ? info.st_mode & S_IFMT : 0;
}

[[gnu::constructor]] void TakeFaultFromEnvironment() {
  char* text = std::getenv("ENGINE_TEST_DISK_FAULT");
  if (text == nullptr) return;
  const auto number = [&] { return static_cast<int>(std::strtol(text, &text, 10)); };
  StartDiskFault({number(), number() != 0, number() != 0});
}

}  // namespace

void StartDiskFault(const DiskFault& fault) {
  disk_fault = fault;
  disk_report = {0, ""};
  disk_faulty = true;
}

DiskReport StopDiskFault() {
  disk_faulty = false;
  return disk_report;
}

extern "C" {

MOE_INTERPOSED int openat(int folder, const char* path, int flags, ...) {
  const bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
  if (!nameless && (flags & O_CREAT) == 0) return MOE_NEXT(openat)(folder, path, flags);
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  if (nameless && disk_faulty && disk_fault.named_temporaries) {
    errno = EOPNOTSUPP;
    return -1;
  }
  if (RefusesCall(nameless ? "open a nameless file" : "create")) return -1;
  return MOE_NEXT(openat)(folder, path, flags, mode);
}

MOE_INTERPOSED int mkdir(const char* path, mode_t mode) noexcept {
  return RefusesCall("mkdir") ? -1 : MOE_NEXT(mkdir)(path, mode);
}

MOE_INTERPOSED int ftruncate(int fd, off_t bytes) noexcept {
  return RefusesCall("ftruncate") ? -1 : MOE_NEXT(ftruncate)(fd, bytes);
}

// A long write is cut short, as the last one that fits is.
MOE_INTERPOSED ssize_t pwrite(int fd, const void* data, size_t bytes, off_t offset) {
  constexpr size_t kLongestWrite = 4096;
  if (RefusesCall("write")) return -1;
  const bool cut = disk_faulty && bytes > kLongestWrite;
  return MOE_NEXT(pwrite)(fd, data, cut ? kLongestWrite : bytes, offset);
}

MOE_INTERPOSED int fsync(int fd) {
  if (RefusesCall(KindOfFile(fd) == S_IFDIR ? "sync a folder" : "sync")) return -1;
  // No power fails here, and a real one would take most of the tests' time.
  return 0;
}

// The descriptor is closed even when this fails.
MOE_INTERPOSED int close(int fd) {
  const bool written = KindOfFile(fd) == S_IFREG && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
  const int result = MOE_NEXT(close)(fd);
  return written && RefusesCall("close") ? -1 : result;
}

MOE_INTERPOSED int linkat(int from_folder, const char* from, int to_folder, const char* to,
                          int flags) noexcept {
  return RefusesCall("link") ? -1 : MOE_NEXT(linkat)(from_folder, from, to_folder, to, flags);
}

MOE_INTERPOSED int renameat(int from_folder, const char* from, int to_folder,
                            const char* to) noexcept {
  if (RefusesCall("rename", /*needs_room=*/false)) return -1;
  return MOE_NEXT(renameat)(from_folder, from, to_folder, to);
}

MOE_INTERPOSED int rename(const char* from, const char* to) noexcept {
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

}  // extern "C"
}  // namespace moe::test
