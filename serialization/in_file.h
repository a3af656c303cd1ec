#pragma once

#include <filesystem>

#include "ops/base/status.h"

namespace moe {

// Puts the name of a file before an error. Success passes unchanged.
inline Status InFile(const std::filesystem::path& path, const Status& status) {
  if (status.ok()) return status;
  // Quoted would cut the end of a long path, which is the part that matters.
  constexpr size_t kLongPath = 200;
  const bool is_long = path.native().size() > kLongPath;
  return Within(Quoted((is_long ? "..." / path.filename() : path).native()), status);
}

template <typename T>
StatusOr<T> InFile(const std::filesystem::path& path, StatusOr<T> result) {
  if (result.ok()) return result;
  return InFile(path, result.status());
}

}  // namespace moe
