#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "engine/text/fields.h"
#include "ops/base/status.h"

namespace moe::text {

// The Replace step of a normalizer or a decoder.
struct Replacement {
  // `growth` is the most that the steps so far can lengthen a text by; this step's is folded in.
  static StatusOr<Replacement> FromJson(const Json& fields, size_t& growth);

  std::string Apply(std::string_view text) const;

  std::string from;  // never empty
  std::string to;
};

// The Metaspace step of a pre-tokenizer or a decoder, which stands a visible mark for each space.
struct Metaspace {
  enum class Prepend { kNever, kFirst, kAlways };

  static StatusOr<Metaspace> FromJson(const Json& fields);

  std::string mark;
  Prepend prepend;
  bool split;
};

}  // namespace moe::text
