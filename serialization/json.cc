#include "serialization/json.h"

namespace moe {
namespace {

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
    // The message starts with the library's own error code and may end by echoing the input.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    return InvalidArgument("not valid JSON: ",
                           reason.substr(0, std::min<size_t>(reason.find("; last read"), 200)));
  }
}

}  // namespace moe
