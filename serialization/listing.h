#pragma once

#include <dirent.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "serialization/descriptor.h"

namespace moe {

// For a folder to which names are appended. If memory runs out while libstdc++'s operator/ appends
// to a path that ends in a slash, it frees what it never allocated.
inline std::filesystem::path WithoutFinalSlash(const std::filesystem::path& folder) {
  return folder.has_filename() ? folder : folder.parent_path();
}

// The names in a folder, with "." and "..". libstdc++'s directory_iterator allocates inside
// noexcept functions, which ends the process once memory has run out.
inline StatusOr<std::vector<std::string>> NamesIn(const std::filesystem::path& folder) {
  const auto close_folder = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_folder)> open(opendir(folder.c_str()));
  if (open == nullptr) return SystemError("list");
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(open.get());
    if (entry == nullptr) break;
    names.emplace_back(entry->d_name);
  }
  if (errno != 0) return SystemError("list");
  return names;
}

}  // namespace moe
