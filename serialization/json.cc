#include "serialization/json.h"

#include <algorithm>
#include <array>

#include "serialization/file_kind.h"

namespace moe {
namespace {

constexpr auto kSpecialFloats = std::to_array<std::string_view>({"NaN", "Infinity", "-Infinity"});

std::string TagSpecialFloats(std::string_view text) {
  std::string tagged;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        kSpecialFloats, [&](std::string_view name) { return text.starts_with(name); });
    if (!in_string && word != kSpecialFloats.end()) {
      tagged.append("{\"").append(kFloatTag).append("\":\"").append(*word).append("\"}");
      text.remove_prefix(word->size());
      continue;
    }
    if (text.front() == '"') in_string = !in_string;
    const std::string_view next = text.substr(0, in_string && text.front() == '\\' ? 2 : 1);
    tagged += next;
    text.remove_prefix(next.size());
  }
  return tagged;
}

// nlohmann copies, compares and prints values recursively, so depth is bounded before parsing.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

StatusOr<nlohmann::json> ParseJson(std::string_view text) {
  MOE_REQUIRE(text.size() <= kMaxJsonBytes, ByteCount(text.size()),
              " of JSON is more than the limit of ", ByteCount(kMaxJsonBytes));
  MOE_REQUIRE(!NestsTooDeeply(text), "JSON nests deeper than the limit of ", kMaxJsonDepth);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const FileKind kind = KindOf(std::as_bytes(std::span(text)));
    MOE_REQUIRE(kind == FileKind::kJson || kind == FileKind::kUnknown, "not valid JSON: it is ",
                Describe(kind));
    // The message starts with the library's own error code and may end by echoing the input.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    return InvalidArgument("not valid JSON: ",
                           reason.substr(0, std::min<size_t>(reason.find("; last read"), 200)));
  }
}

StatusOr<nlohmann::json> ParsePythonJson(std::string_view text) {
  return ParseJson(TagSpecialFloats(text));
}

}  // namespace moe
