// What a tokenizer file or a text may ask of us. docs/limits.md lists the same figures.

#pragma once

#include <cstddef>
#include <cstdint>

namespace moe::text {

inline constexpr size_t kMaxTextBytes = 64 << 20;
inline constexpr int32_t kMaxTokens = 1 << 21;
// Finding added tokens costs at most this many steps for each byte of text.
inline constexpr size_t kMaxAddedTokenBytes = 256;
inline constexpr size_t kMaxAddedTokens = 1 << 16;
// In one Sequence or post-processor template.
inline constexpr size_t kMaxSteps = 32;
// How many times longer the replacements of a normalizer or decoder may make a text.
inline constexpr size_t kMaxGrowth = 16;
inline constexpr size_t kMaxPatternBytes = 16 << 10;
inline constexpr size_t kMaxTemplateBytes = 256 << 10;

}  // namespace moe::text
