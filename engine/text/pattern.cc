#include "engine/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "engine/text/bounds.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

namespace moe::text {
namespace {

PCRE2_SPTR Bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The first construct that the two engines read differently, or nothing.
std::string_view AmbiguousSyntax(std::string_view source) {
  constexpr std::string_view kSharedEscapes = "dDsSpPrntfxAz";
  bool in_class = false;
  bool in_count = false;
  for (size_t at = 0; at < source.size(); ++at) {
    const std::string_view pair = source.substr(at, 2);
    if (pair.size() == 2 && pair[0] == '\\') {
      if (absl::ascii_isalnum(pair[1]) && kSharedEscapes.find(pair[1]) == std::string::npos) {
        return pair;
      }
      const bool braced = absl::ascii_isalpha(pair[1]) && source.substr(at + 2).starts_with('{');
      at = braced ? std::min(source.find('}', at), source.size()) : at + 1;
    } else if (in_class) {
      if (pair[0] == '[' || pair == "&&") return pair;  // Oniguruma's set operations
      in_class = pair[0] != ']';
    } else if (pair == "{," || pair == "(*" || (in_count && pair == "}+")) {
      return pair;
    } else if (source.substr(at).starts_with("(?m")) {
      return source.substr(at, 3);
    } else {
      in_class = pair[0] == '[';
      in_count = pair[0] == '{' || (in_count && pair[0] != '}');
    }
  }
  return {};
}

// `text` with each character's stand-in, at the same offsets; empty where that changes nothing.
std::string WithStandIns(std::string_view text) {
  std::string copy;
  for (size_t at = 0; at < text.size(); ++at) {
    if (static_cast<uint8_t>(text[at]) < 0xE0) continue;
    const Character character = FirstCharacter(text.substr(at));
    const char32_t stand_in = StandIn(character.code);
    if (stand_in == character.code) continue;
    if (copy.empty()) copy = text;
    copy.replace(at, character.size, ToUtf8(stand_in));
  }
  return copy;
}

}  // namespace

void Pattern::Free::operator()(pcre2_code* code) const { pcre2_code_free(code); }
void Pattern::Free::operator()(pcre2_match_data* data) const { pcre2_match_data_free(data); }
void Pattern::Free::operator()(pcre2_match_context* context) const {
  pcre2_match_context_free(context);
}

Pattern::Scratch::Scratch()
    : data_(pcre2_match_data_create(1, nullptr)), context_(pcre2_match_context_create(nullptr)) {}

StatusOr<Pattern> Pattern::Regex(std::string_view source) {
  const std::string_view ambiguous = AmbiguousSyntax(source);
  if (ambiguous.empty()) return Compile(source, false);
  return Unsupported(Quoted(ambiguous), " is not supported in the pattern ", Quoted(source));
}

StatusOr<Pattern> Pattern::Literal(std::string_view text) { return Compile(text, true); }

StatusOr<Pattern> Pattern::Compile(std::string_view source, bool literal) {
  MOE_REQUIRE(source.size() <= kMaxPatternBytes, "a pattern is longer than ",
              ByteCount(kMaxPatternBytes));
  const uint32_t options = PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  size_t offset = 0;
  Pattern pattern;
  pattern.literal_ = literal;
  pattern.code_.reset(
      pcre2_compile(Bytes(source), source.size(), options, &error, &offset, nullptr));
  if (pattern.code_ == nullptr && error == PCRE2_ERROR_HEAP_FAILED) {
    return OutOfMemory("no memory to compile a pattern");
  }
  MOE_REQUIRE(pattern.code_ != nullptr, "cannot read the pattern ", Quoted(source), ": ",
              ErrorText(error), " at byte ", offset);
  // Where the system forbids generated code this fails, and PCRE2 interprets the pattern.
  pcre2_jit_compile(pattern.code_.get(), PCRE2_JIT_COMPLETE);
  return pattern;
}

Status Pattern::ForEachMatch(std::string_view text, Scratch& scratch,
                             absl::FunctionRef<Status(size_t, size_t)> visit) const {
  if (!scratch.data_ || !scratch.context_) return OutOfMemory("no memory to match a pattern");
  const std::string copy = literal_ ? std::string() : WithStandIns(text);
  if (!copy.empty()) text = copy;
  // Enough to backtrack over a long run several times, too little for an exponential pattern.
  const uint32_t limit = std::min<uint64_t>(UINT32_MAX, 1'000'000 + 16 * text.size());

  size_t last_end = std::string::npos;
  for (size_t at = 0; at < text.size();) {
    pcre2_set_match_limit(scratch.context_.get(), limit);
    // Left to check the UTF-8, PCRE2 would read the rest of the text for every match.
    const int result = pcre2_match(code_.get(), Bytes(text), text.size(), at, PCRE2_NO_UTF_CHECK,
                                   scratch.data_.get(), scratch.context_.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result == PCRE2_ERROR_NOMEMORY) return OutOfMemory("no memory to match a pattern");
    MOE_REQUIRE(result >= 0, "the tokenizer's pattern fails on this text: ", ErrorText(result));
    const size_t* range = pcre2_get_ovector_pointer(scratch.data_.get());
    if (range[1] == last_end) {  // an empty match that touches the one before
      at += FirstCharacter(text.substr(at)).size;
      continue;
    }
    at = last_end = range[1];
    MOE_RETURN_IF_ERROR(visit(range[0], range[1]));
  }
  return OkStatus();
}

}  // namespace moe::text
