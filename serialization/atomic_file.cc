#include "serialization/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <ctime>

#include "serialization/listing.h"

namespace moe {
namespace {

constexpr mode_t kMode = 0666;  // Less the umask.
constexpr int64_t kFlushBytes = int64_t{64} << 20;

constexpr std::string_view kPartial = ".partial-";
constexpr time_t kStaleSeconds = 3600;

// How the temporary names of one target begin. The cut keeps them within NAME_MAX.
std::string PrefixFor(std::string_view name) { return Cat(kPartial, name.substr(0, 128), "-"); }

// Whether `name` ends as TemporaryName makes it end, with three numbers.
bool IsTemporaryName(std::string_view name) {
  for (int number = 0; number < 3; ++number) {
    const size_t dash = name.find_last_not_of("0123456789");
    if (dash >= name.size() - 1 || name[dash] != '-') return false;
    name = name.substr(0, dash);
  }
  return name.starts_with(kPartial);
}

// A writer locks its file while it is still empty, and only its death frees the lock. Some network
// file systems keep locks to one machine, so the file of another target must also lie idle.
void RemoveAbandoned(const std::filesystem::path& folder, std::string_view target) {
  const StatusOr<std::vector<std::string>> names = NamesIn(folder);
  if (!names.ok()) return;
  for (const std::string& name : *names) {
    if (!IsTemporaryName(name)) continue;
    const std::filesystem::path path = folder / name;
    struct stat info = {};
    if (lstat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0) continue;
    const bool idle = std::time(nullptr) - info.st_mtime > kStaleSeconds;
    if (!idle && !name.starts_with(PrefixFor(target))) continue;
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!file.valid()) continue;
    // Where there are no locks at all, idleness alone decides.
    const bool unlocked = flock(file.get(), LOCK_SH | LOCK_NB) == 0;
    if (unlocked || (errno != EWOULDBLOCK && idle)) unlink(path.c_str());
  }
}

// The only name by which an unprivileged process can link a nameless file.
std::string PathOf(const Descriptor& file) { return Cat("/proc/self/fd/", file.get()); }

}  // namespace

std::string TemporaryName(std::string_view name) {
  static std::atomic<uint64_t> count = 0;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return Cat(PrefixFor(name), getpid(), "-", now, "-", count++);
}

AtomicFile::~AtomicFile() {
  if (!temporary_name_.empty()) unlinkat(folder_.get(), temporary_name_.c_str(), 0);
}

Status AtomicFile::Open(const std::filesystem::path& path, int64_t size) {
  struct stat earlier = {};
  const bool replaces = stat(path.c_str(), &earlier) == 0;
  MOE_REQUIRE(!replaces || !S_ISDIR(earlier.st_mode), "is a folder, expected the name of a file");
  MOE_REQUIRE(!replaces || S_ISREG(earlier.st_mode),
              "is a device, pipe or socket, expected the name of a file");
  name_ = path.filename();
  MOE_REQUIRE(!name_.empty(), "is not the name of a file");
  if (name_.size() > NAME_MAX) return SystemError("create", ENAMETOOLONG);

  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  folder_ = Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder_.valid()) return SystemError("open its folder");
  RemoveAbandoned(folder, name_);
  MOE_RETURN_IF_ERROR(Create());
  flock(file_.get(), LOCK_EX | LOCK_NB);
  // Not every file system has modes, so this may fail.
  if (replaces) fchmod(file_.get(), (earlier.st_mode & kMode) | S_IWUSR);
  return Reserve(size);
}

Status AtomicFile::Create() {
  file_ = Descriptor(openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode));
  if (file_.valid() && access(PathOf(file_).c_str(), F_OK) == 0) return OkStatus();

  std::string name = TemporaryName(name_);
  const int fd =
      openat(folder_.get(), name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode);
  if (fd < 0) return SystemError("create");
  file_ = Descriptor(fd);
  temporary_name_ = std::move(name);
  return OkStatus();
}

Status AtomicFile::Reserve(int64_t size) {
  // Passing this limit would raise SIGXFSZ, which ends the host.
  rlimit limit = {};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(size) > limit.rlim_cur) {
    return Unavailable("needs ", ByteCount(size), ", but this process may write files of at most ",
                       ByteCount(static_cast<int64_t>(limit.rlim_cur)));
  }
  struct statvfs disk = {};
  if (fstatvfs(file_.get(), &disk) == 0 && disk.f_blocks > 0) {
    const auto room = static_cast<int64_t>(disk.f_bfree * disk.f_frsize);
    if (size > room) {
      return Unavailable("needs ", ByteCount(size), ", but the disk has ", ByteCount(room),
                         " free");
    }
  }
  return ftruncate(file_.get(), size) == 0 ? OkStatus() : SystemError("write");
}

Status AtomicFile::Write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return SystemError("write", written < 0 ? errno : EIO);
    bytes = bytes.subspan(written);
    offset += written;
    unflushed_bytes_ += written;
  }
  if (unflushed_bytes_ < kFlushBytes) return OkStatus();

  // Waits for the last batch and starts this one. The disk stays busy, dirty pages stay few, and
  // progress is the disk's own. The wait consumes a write error, which fsync would then miss.
  unflushed_bytes_ = 0;
  const bool failed =
      sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) != 0;
  return failed && (errno == EIO || errno == ENOSPC || errno == EDQUOT) ? SystemError("write")
                                                                        : OkStatus();
}

Status AtomicFile::Sync() { return fsync(file_.get()) == 0 ? OkStatus() : SystemError("write"); }

Status AtomicFile::Commit() {
  MOE_RETURN_IF_ERROR(Sync());
  if (temporary_name_.empty()) {
    // A link cannot replace a file, so the file takes a temporary name for an instant.
    const std::string source = PathOf(file_);
    std::string name = TemporaryName(name_);
    if (linkat(AT_FDCWD, source.c_str(), folder_.get(), name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return SystemError("create");
    }
    temporary_name_ = std::move(name);
  }
  if (renameat(folder_.get(), temporary_name_.c_str(), folder_.get(), name_.c_str()) != 0) {
    return SystemError("replace");
  }
  temporary_name_.clear();
  // The new file is in place whatever this returns, and some file systems cannot sync a folder.
  fsync(folder_.get());
  return OkStatus();
}

}  // namespace moe
