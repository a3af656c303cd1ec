#include "engine/text/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "engine/text/utf8.h"

namespace moe::text {
namespace {

constexpr auto kCodeOfByte = [] {
  std::array<char32_t, 256> codes{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : spare++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string ToByteAlphabet(std::string_view bytes) {
  std::string token;
  for (const uint8_t byte : bytes) {
    const char32_t code = kCodeOfByte[byte];
    if (code >= 0x80) token += static_cast<char>(0xC0 | code >> 6);
    token += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
  }
  return token;
}

std::optional<std::string> FromByteAlphabet(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = FirstCharacter(token);
    if (code >= kByteOfCode.size() || kByteOfCode[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[code]);
    token.remove_prefix(size);
  }
  return bytes;
}

}  // namespace moe::text
