#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "serialization/atomic_file.h"

namespace moe::hub {

// Puts a model into a folder, in place of any earlier one. Nothing there changes before Commit, by
// when every new file is on disk, and files that are no part of a model are never touched.
class FolderUpdate {
 public:
  explicit FolderUpdate(std::filesystem::path folder) : folder_(std::move(folder)) {}
  FolderUpdate(const FolderUpdate&) = delete;
  FolderUpdate& operator=(const FolderUpdate&) = delete;
  ~FolderUpdate();

  // Makes the folder if need be. Refuses one whose config.json is not a model's.
  Status Open();
  // A new file of `size` bytes that begins with `start`. It lives as long as this.
  StatusOr<AtomicFile*> Add(const std::string& name, std::string_view start, int64_t size);
  // Several files cannot be renamed at once. So config.json, which must have been added, goes first
  // and comes back last: a crash in between leaves no model, rather than a mixture of two. A
  // failure puts the earlier files back.
  Status Commit();

 private:
  StatusOr<std::set<std::string>> EarlierModel() const;

  const std::filesystem::path folder_;
  std::vector<std::filesystem::path> made_;  // Folders, the innermost first.
  std::map<std::string, AtomicFile> files_;
};

}  // namespace moe::hub
