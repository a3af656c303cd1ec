#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/console.h"

namespace moe::cli {

// A file that is read at any offset, and never as a whole. Thread-safe.
class DataFile {
 public:
  // Throws unless it is a regular file with something in it.
  explicit DataFile(std::string path);
  ~DataFile();
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  // Fewer bytes at the end of the file.
  std::string Read(int64_t offset, int64_t count) const;

  // Names the line that holds a byte. It reads all before it, since no index is kept.
  Failure FailureAt(int64_t offset, std::string_view cause) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace moe::cli
