#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "ops/base/status.h"

namespace moe {

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// A regular file, mapped read-only.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> storage;  // Keeps the mapping alive.
};

// Never blocks on a pipe or a device: it says what they are. Errors leave the path to the caller.
StatusOr<MappedFile> MapFile(const std::filesystem::path& path);

// Hints about bytes of a MappedFile, which stay readable either way. Prefetch starts to read them
// from disk; DropPages takes them, and some around them, out of the process's resident memory.
// Given any other memory, DropPages would erase it.
void Prefetch(std::span<const std::byte> bytes);
void DropPages(std::span<const std::byte> bytes);

// DropPages for many small reads. It waits until they move on, since a neighbour would only bring
// the same pages back.
class PageDropper {
 public:
  PageDropper() = default;
  PageDropper(const PageDropper&) = delete;
  PageDropper& operator=(const PageDropper&) = delete;
  ~PageDropper() { DropPages(last_); }

  void Drop(std::span<const std::byte> bytes);

 private:
  std::span<const std::byte> last_;
};

}  // namespace moe
