// For JSON that comes from a file. docs/limits.md has the figures.

#pragma once

#include <cstdint>
#include <string_view>

namespace moe::cli {

inline constexpr int kMaxJsonDepth = 64;

// Asked before parsing: each level takes about a hundred times its bytes, and nlohmann copies,
// compares and prints values recursively.
inline bool NestsTooDeeply(std::string_view text) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kMaxJsonDepth;
}

}  // namespace moe::cli
