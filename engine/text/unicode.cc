#include "engine/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "engine/text/unicode_tables.h"
#include "engine/text/utf8.h"

namespace moe::text {
namespace {

template <typename Range, size_t kSize>
const Range* Lookup(const std::array<Range, kSize>& table, char32_t code) {
  if (code < table.front().first) return nullptr;
  const auto range = std::ranges::lower_bound(table, code, {}, &Range::last);
  return range != table.end() && range->first <= code ? &*range : nullptr;
}

bool IsPythonSpace(char32_t code) { return IsSpace(code) || (code >= 0x1C && code <= 0x1F); }

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Nothing composes with, or moves across, the start of such a character.
bool StartsCluster(char32_t code) { return code < 0x300 || (code >= 0x4E00 && code <= 0x9FFF); }

bool IsInert(char32_t code) {
  // utf8proc 2.8 takes U+11A7 for a trailing consonant, and drops it after a syllable.
  return code == 0x11A7 || Lookup(tables::kUnknownToNfc, code) != nullptr;
}

// utf8proc's own ordering of marks is quadratic, so only its other two steps are used.
void AppendNfc(std::string_view cluster, std::vector<int32_t>& codes, std::string& out) {
  codes.clear();
  while (!cluster.empty()) {
    const Character character = FirstCharacter(cluster);
    std::array<int32_t, 4> parts;  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    cluster.remove_prefix(character.size);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks, codes.end(), 0, CombiningClass);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, CombiningClass);
    marks = std::find_if(end, codes.end(), CombiningClass);
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), codes.size(), options));
  for (const int32_t code : codes) out += ToUtf8(code);
}

}  // namespace

bool IsSpace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordCharacter(char32_t code) {
  // utf8proc numbers the letters, the marks, Nd and Nl in one run.
  const utf8proc_category_t category = utf8proc_category(StandIn(code));
  const bool is_joiner = code == 0x200C || code == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner ||
         Lookup(tables::kAlphabeticSymbols, code) != nullptr;
}

char32_t StandIn(char32_t code) {
  const tables::CategoryRange* range = Lookup(tables::kRecent, code);
  if (range == nullptr) return code;
  return code < 0x10000 ? range->category.narrow : range->category.wide;
}

std::string_view TrimStart(std::string_view text) {
  while (!text.empty() && IsPythonSpace(FirstCharacter(text).code)) {
    text.remove_prefix(FirstCharacter(text).size);
  }
  return text;
}

std::string_view TrimEnd(std::string_view text) {
  while (!text.empty() && IsPythonSpace(LastCharacter(text).code)) {
    text.remove_suffix(LastCharacter(text).size);
  }
  return text;
}

std::string ToNfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Character first = FirstCharacter(text);
    const bool inert = IsInert(first.code);
    size_t size = first.size;
    while (!inert && size < text.size()) {
      const Character next = FirstCharacter(text.substr(size));
      if (StartsCluster(next.code) || IsInert(next.code)) break;
      size += next.size;
    }
    if (inert || (size == first.size && StartsCluster(first.code))) {
      out += text.substr(0, size);
    } else {
      AppendNfc(text.substr(0, size), codes, out);
    }
    text.remove_prefix(size);
  }
  return out;
}

}  // namespace moe::text
