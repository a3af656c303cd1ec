#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "ops/base/status.h"

namespace moe {

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int64_t kMaxJsonBytes = int64_t{128} << 20;

// Parses JSON from outside, with or without a byte-order mark. Errors give the line and column.
StatusOr<nlohmann::json> ParseJson(std::string_view text);

}  // namespace moe
