#include "serve/choice.h"

#include <algorithm>
#include <iterator>

namespace moe::serve {
namespace {

constexpr std::string_view kBrokenCharacter = "\xEF\xBF\xBD";

int64_t CharactersIn(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void Piece::Append(Piece next) {
  text += next.text;
  reasoning += next.reasoning;
  std::ranges::move(next.logprobs, std::back_inserter(logprobs));
  finish_reason = next.finish_reason;
}

Choice::Choice(const Request& request, const Tokenizer& tokenizer, bool continues_text)
    : logprobs_(request.logprobs >= 0),
      detokenizer_(request.endpoint == Endpoint::kChat
                       ? Detokenizer::ForReply(tokenizer).value()
                       : Detokenizer::Create(tokenizer, continues_text).value()),
      speller_(Detokenizer::Create(tokenizer, /*continues_text=*/true).value()),
      filter_(request.stop) {}

Piece Choice::Push(const Event& event) {
  ++tokens_;
  std::string text, reasoning;
  if (event.end != End::kStop) {
    text = detokenizer_.Push(event.token).value();
    reasoning = detokenizer_.Reasoning().value();
    if (!text.empty() || !reasoning.empty()) reasons_ = text.empty();
    if (reasons_) held_.clear();
    if (logprobs_ && !reasons_) {
      held_.push_back({Spell(event.token, event.logprob), {}, decoded_characters_});
      for (const auto& [token, logprob] : event.likeliest) {
        held_.back().likeliest.push_back(Spell(token, logprob));
      }
    }
  }
  const bool last = event.end != End::kNone;
  if (last) {
    text += detokenizer_.Finish().value();
    reasoning += detokenizer_.Reasoning().value();
  }
  decoded_characters_ += CharactersIn(text);

  Piece piece{.text = filter_.Push(text), .reasoning = std::move(reasoning)};
  if (last) piece.text += filter_.Finish();
  released_characters_ += CharactersIn(piece.text);
  const bool all = last && !filter_.stopped();
  for (; !held_.empty() && (all || held_.front().offset < released_characters_);
       held_.pop_front()) {
    piece.logprobs.push_back(std::move(held_.front()));
  }
  finished_ = last || filter_.stopped();
  if (finished_) piece.finish_reason = all && event.end == End::kLength ? "length" : "stop";
  return piece;
}

SpelledToken Choice::Spell(int32_t token, float logprob) {
  std::string text(speller_.Push(token).value());
  text += speller_.Finish().value();
  const bool whole = !text.empty() && text.find(kBrokenCharacter) == std::string::npos;
  return {whole ? text : "token_id:" + std::to_string(token), whole, logprob};
}

}  // namespace moe::serve
