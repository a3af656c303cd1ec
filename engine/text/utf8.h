#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "ops/base/status.h"

namespace moe::text {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

// These two take valid UTF-8 that is not empty.
inline Character FirstCharacter(std::string_view text) {
  const char32_t lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, size};
}
inline Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80) --start;
  return FirstCharacter(text.substr(start));
}

std::string ToUtf8(char32_t code);

// The length of the longest prefix that is valid UTF-8.
size_t ValidPrefix(std::string_view bytes);

// The error names the offset of the first bad byte.
Status CheckUtf8(std::string_view bytes);

// Takes text from the front of `bytes`, with one U+FFFD for each maximal ill-formed part, as
// Unicode recommends. It leaves only the start of a character that more bytes could finish.
std::string TakeText(std::string& bytes);

}  // namespace moe::text
