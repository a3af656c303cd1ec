#pragma once

#include <string_view>

namespace moe::text {

// Which added tokens a stretch of text may spell, from fewest to most.
enum class Trust {
  kPlain,   // neither special tokens nor a chat format's markup
  kMarkup,  // no special tokens
  kFull,
};

struct Passage {
  std::string_view text;
  Trust trust;
};

}  // namespace moe::text
