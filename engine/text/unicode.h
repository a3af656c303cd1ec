// Character properties as the `tokenizers` library sees them. Its Unicode tables are not those of
// PCRE2 and utf8proc, and the differences are made good here.

#pragma once

#include <string>
#include <string_view>

namespace moe::text {

// Unicode's White_Space.
bool IsSpace(char32_t code);

// A regular expression's \w, as Unicode defines it.
bool IsWordCharacter(char32_t code);

// `code` itself or, where PCRE2 may class it otherwise than the library does, a long-established
// character of the right general category and the same length in UTF-8.
char32_t StandIn(char32_t code);

// Python's str.lstrip and str.rstrip, which chat templates use.
std::string_view TrimStart(std::string_view text);
std::string_view TrimEnd(std::string_view text);

// Normalization Form C of valid UTF-8, in n log n time however many marks a letter carries.
std::string ToNfc(std::string_view text);

}  // namespace moe::text
