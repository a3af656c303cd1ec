// A byte-level vocabulary spells each byte as a visible character: the visible ones of Latin-1 as
// themselves, and the other 68 in order from U+0100.

#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moe::text {

std::string ToByteAlphabet(std::string_view bytes);

// Nothing where `token` has a character from outside the alphabet.
std::optional<std::string> FromByteAlphabet(std::string_view token);

}  // namespace moe::text
