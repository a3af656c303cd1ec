#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "ops/base/status.h"
#include "serialization/descriptor.h"

namespace moe {

// A name for a file beside `name` that no other has, and that AtomicFile::Open knows as abandoned.
std::string TemporaryName(std::string_view name);

// A file that takes its name, in place of any earlier one, only once it is whole and on disk. Until
// then it has no name at all where the file system allows, so a killed process leaves nothing.
// Elsewhere it leaves a .partial-* file, which a later Open in that folder removes. Errors leave
// the path to the caller.
class AtomicFile {
 public:
  AtomicFile() = default;
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Starts a file of `size` zeros, and fails now if they do not fit. A symbolic link at `path` is
  // replaced, not followed: the files of a hub cache are links to data that others share.
  Status Open(const std::filesystem::path& path, int64_t size);
  Status Write(int64_t offset, std::span<const std::byte> bytes);
  // Waits until the data is on disk, so that Commit takes no time and is unlikely to fail.
  Status Sync();
  Status Commit();

 private:
  Status Create();
  Status Reserve(int64_t size);

  Descriptor folder_;
  Descriptor file_;
  std::string name_;
  std::string temporary_name_;  // Empty while the folder holds no such entry.
  int64_t unflushed_bytes_ = 0;
};

}  // namespace moe
