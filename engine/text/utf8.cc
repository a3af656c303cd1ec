#include "engine/text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace moe::text {
namespace {

struct Sequence {
  size_t size;  // of the character, or else of the part that could begin one (at least 1)
  bool valid = false;
  bool unfinished = false;
};

Sequence Scan(std::string_view bytes) {
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {.size = 1, .valid = true};
  if (lead < 0xC2 || lead > 0xF4) return {.size = 1};
  const size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  uint8_t high = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {.size = i, .unfinished = true};
    const uint8_t byte = bytes[i];
    if (byte < low || byte > high) return {.size = i};
  }
  return {.size = size, .valid = true};
}

}  // namespace

std::string ToUtf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes;
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

size_t ValidPrefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Sequence sequence = Scan(bytes.substr(at));
    if (!sequence.valid) break;
    at += sequence.size;
  }
  return at;
}

Status CheckUtf8(std::string_view bytes) {
  const size_t valid = ValidPrefix(bytes);
  MOE_REQUIRE(valid == bytes.size(), "invalid UTF-8 at byte ", valid);
  return OkStatus();
}

std::string TakeText(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Sequence sequence = Scan(rest);
    if (sequence.unfinished) break;
    text += sequence.valid ? rest.substr(0, sequence.size) : kReplacementCharacter;
    rest.remove_prefix(sequence.size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace moe::text
