#pragma once

#include <locale>
#include <sstream>
#include <string>

namespace moe {

// Joins anything printable. Unlike absl::StrCat it takes std::string_view, paths and our own types.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);  // Or a failed allocation would only cut the text short.
  (text << ... << parts);
  return std::move(text).str();
}

}  // namespace moe
