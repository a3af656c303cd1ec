#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/fields.h"
#include "engine/text/replacement.h"
#include "ops/base/status.h"

namespace moe::text {

// A decoder in the one shape that can stream: each token is respelt, then read as bytes, and the
// start of the joined text is stripped.
struct Decoder {
  enum class Bytes {
    kNone,
    kAlphabet,  // ByteLevel
    kFallback,  // <0x41>
  };

  static StatusOr<Decoder> FromJson(const Json& stage);

  // `first`: the token opens the text.
  std::string Respell(std::string_view token, bool first) const;

  std::vector<Replacement> first_token, later_tokens;
  std::string separator;
  Bytes bytes = Bytes::kNone;
  std::string strip;  // one character
  int32_t strip_count = 0;
};

}  // namespace moe::text
