#include "serialization/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ops/base/arithmetic.h"
#include "serialization/descriptor.h"

namespace moe {
namespace {

// A fault maps the neighbours of its page too, up to a huge page, so dropping just the pages that
// were read would leave some behind at each of a model's thousands of tensors. A mapping therefore
// owns whole granules of address space, and DropPages drops whole granules.
constexpr uintptr_t kGranule = uintptr_t{2} << 20;

void Advise(std::span<const std::byte> bytes, uintptr_t unit, int advice) {
  if (bytes.empty()) return;
  const uintptr_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % unit;
  madvise(const_cast<std::byte*>(bytes.data()) - lead, RoundUp(lead + bytes.size(), unit), advice);
}

Status RequireRegular(mode_t mode) {
  MOE_REQUIRE(!S_ISDIR(mode), "is a folder, expected a file");
  MOE_REQUIRE(!S_ISFIFO(mode), "is a pipe, which cannot be mapped; save its contents to a file");
  MOE_REQUIRE(!S_ISSOCK(mode), "is a socket, expected a file");
  MOE_REQUIRE(S_ISREG(mode), "is a device, expected a file");
  return OkStatus();
}

}  // namespace

StatusOr<MappedFile> MapFile(const std::filesystem::path& path) {
  // Opening a device can have effects of its own, so the kind is checked before as well as after.
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return SystemError("open");
  MOE_RETURN_IF_ERROR(RequireRegular(info.st_mode));
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file.valid() || fstat(file.get(), &info) != 0) return SystemError("open");
  MOE_RETURN_IF_ERROR(RequireRegular(info.st_mode));
  const size_t size = info.st_size;
  if (size == 0) return MappedFile{};

  const std::string action = Cat("map ", ByteCount(info.st_size));
  const size_t reserved = RoundUp(size, kGranule) + kGranule;
  void* region = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) return SystemError(action);
  std::shared_ptr<void> storage(region, [reserved](void* start) { munmap(start, reserved); });

  size_t room = reserved;
  void* start = std::align(kGranule, size, region, room);
  if (mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
    return SystemError(action);
  }
  return MappedFile{{static_cast<const std::byte*>(start), size}, std::move(storage)};
}

void Prefetch(std::span<const std::byte> bytes) {
  // Linux cuts each request to the disk's read-ahead window, which is this by default.
  constexpr size_t kWindow = 128 << 10;
  const size_t page = sysconf(_SC_PAGESIZE);
  while (!bytes.empty()) {
    const size_t to_boundary = kWindow - reinterpret_cast<uintptr_t>(bytes.data()) % kWindow;
    const std::span<const std::byte> part = bytes.first(std::min(to_boundary, bytes.size()));
    Advise(part, page, MADV_WILLNEED);
    bytes = bytes.subspan(part.size());
  }
}

void DropPages(std::span<const std::byte> bytes) { Advise(bytes, kGranule, MADV_DONTNEED); }

void PageDropper::Drop(std::span<const std::byte> bytes) {
  const auto granules = [](std::span<const std::byte> read) {
    const auto begin = reinterpret_cast<uintptr_t>(read.data());
    return std::pair(begin / kGranule, (begin + read.size() - 1) / kGranule);
  };
  if (granules(bytes) != granules(last_)) DropPages(last_);
  last_ = bytes;
}

}  // namespace moe
