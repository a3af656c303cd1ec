#pragma once

#include <filesystem>

#include "ops/base/status.h"

namespace moe {

// Puts the name of a file before an error. Success passes unchanged.
inline Status InFile(const std::filesystem::path& path, const Status& status) {
  return status.ok() ? status : Within(Quoted(path.native()), status);
}

template <typename T>
StatusOr<T> InFile(const std::filesystem::path& path, StatusOr<T> result) {
  if (result.ok()) return result;
  return InFile(path, result.status());
}

}  // namespace moe
