// Reads tokenizer.json without trusting its types. A field that is null counts as absent.

#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/base/status.h"

namespace moe::text {

using Json = nlohmann::json;

// Null where `object` is no object or lacks the key.
const Json& Field(const Json& object, std::string_view key);

// Without a fallback, the field is required.
StatusOr<std::string_view> TextField(const Json& object, std::string_view key,
                                     std::optional<std::string_view> fallback = std::nullopt);
StatusOr<bool> FlagField(const Json& object, std::string_view key, bool fallback);

// A whole number from 0 to kMaxTokens - 1.
StatusOr<int32_t> ReadIndex(const Json& value);

struct Component {
  std::string_view type;
  const Json& fields;
};

// The components of one stage in order: none for null, and a Sequence's list under `list_key`.
StatusOr<std::vector<Component>> Components(const Json& stage, std::string_view list_key);

}  // namespace moe::text
