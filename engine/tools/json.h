#pragma once

#include <string>

#include "engine/target.h"
#include "serialization/json_value.h"

namespace moe::tools {

using Json = nlohmann::ordered_json;

// Strings from a file need not be UTF-8.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline Json Header(const Target& target) {
  return {{"device", target.device->info().kind},
          {"device_name", target.device->info().name},
          {"dtype", NameOf(target.dtype)}};
}

}  // namespace moe::tools
