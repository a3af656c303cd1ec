#pragma once

#include <string_view>

#include "ops/base/status.h"
#include "serialization/json_value.h"

namespace moe {

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int64_t kMaxJsonBytes = int64_t{128} << 20;

// Parses JSON from outside, with or without a byte-order mark. Errors give the line and column.
StatusOr<nlohmann::json> ParseJson(std::string_view text);

// JSON has no words for NaN, Infinity and -Infinity. transformers 4 writes them bare, and 5 as
// {"__float__": "NaN"}. ParsePythonJson takes both, and gives the second.
inline constexpr std::string_view kFloatTag = "__float__";
StatusOr<nlohmann::json> ParsePythonJson(std::string_view text);

}  // namespace moe
