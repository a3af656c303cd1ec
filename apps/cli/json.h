#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "cli/console.h"

namespace moe::cli {

using Json = nlohmann::ordered_json;

// A field without JSON's quotes.
inline std::string Text(const Json& json) {
  return json.is_string() ? json.get<std::string>() : json.dump();
}

// A path need not be UTF-8.
inline void PrintJson(const Json& json) {
  Print(json.dump(-1, ' ', false, Json::error_handler_t::replace), "\n");
}

}  // namespace moe::cli
