#include "engine/text/detokenizer.h"

#include <charconv>
#include <optional>
#include <string_view>
#include <utility>

#include "engine/text/byte_alphabet.h"
#include "engine/text/pipeline.h"
#include "engine/text/utf8.h"

namespace moe {
namespace {

using Bytes = text::Decoder::Bytes;

// The byte that "<0x41>" stands for.
std::optional<uint8_t> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  const char* end = token.data() + 5;
  if (std::from_chars(token.data() + 3, end, byte, 16).ptr != end) return std::nullopt;
  return byte;
}

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool continues_text)
    : pipeline_(tokenizer.pipeline_), continues_text_(continues_text) {
  Restart();
}

std::string Detokenizer::Push(int32_t id) {
  const std::string_view spelling = pipeline_->VisibleSpelling(id);
  if (spelling.empty()) return {};
  const text::Decoder& decoder = pipeline_->decoder;
  const std::string token = decoder.Respell(spelling, std::exchange(at_start_, false));

  if (decoder.bytes == Bytes::kAlphabet) {
    held_ += text::FromByteAlphabet(token).value_or(token);
    return StripStart(text::TakeText(held_));
  }
  // One bad byte spoils its whole run of fallback bytes, so none is certain until the run ends.
  if (const auto byte = FallbackByte(token); byte && decoder.bytes == Bytes::kFallback) {
    held_ += static_cast<char>(*byte);
    return {};
  }
  return StripStart(TakeHeld() + token);
}

std::string Detokenizer::Finish() {
  std::string rest = StripStart(TakeHeld());
  Restart();
  return rest;
}

void Detokenizer::Restart() {
  at_start_ = !continues_text_;
  to_strip_ = continues_text_ ? 0 : pipeline_->decoder.strip_count;
}

std::string Detokenizer::TakeHeld() {
  std::string bytes = std::exchange(held_, {});
  if (text::ValidPrefix(bytes) == bytes.size()) return bytes;
  const size_t count = pipeline_->decoder.bytes == Bytes::kFallback ? bytes.size() : 1;
  std::string replacements;
  for (size_t i = 0; i < count; ++i) replacements += text::kReplacementCharacter;
  return replacements;
}

std::string Detokenizer::StripStart(std::string_view piece) {
  const std::string& strip = pipeline_->decoder.strip;
  for (; to_strip_ > 0 && piece.starts_with(strip); --to_strip_) piece.remove_prefix(strip.size());
  if (!piece.empty()) to_strip_ = 0;
  return std::string(piece);
}

}  // namespace moe
