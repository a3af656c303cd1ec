#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "serve/job.h"
#include "serve/request.h"
#include "serve/stop_filter.h"

namespace moe::serve {

struct SpelledToken {
  std::string text;    // "token_id:N" unless it is whole.
  bool whole = false;  // It spells one or more characters on its own.
  float logprob = 0;
};

struct TokenLogprobs {
  SpelledToken chosen;
  std::vector<SpelledToken> likeliest;
  int64_t offset = 0;  // In characters of the choice's text.
};

// A part of a choice, or all of it.
struct Piece {
  void Append(Piece next);
  bool empty() const {
    return text.empty() && reasoning.empty() && logprobs.empty() && finish_reason.empty();
  }

  std::string text;
  std::vector<TokenLogprobs> logprobs;
  std::string_view finish_reason;  // Empty before the end.
  std::string reasoning;  // Of a chat in a format with channels. Stop strings do not apply to it.
};

// Turns one job's tokens into what the client may see.
class Choice {
 public:
  // `request` and `tokenizer` outlive it.
  Choice(const Request& request, const Tokenizer& tokenizer, bool continues_text);

  // For an event with a token, until finished().
  Piece Push(const Event& event);

  bool finished() const { return finished_; }
  int64_t tokens() const { return tokens_; }

 private:
  SpelledToken Spell(int32_t token, float logprob);

  bool logprobs_;
  bool reasons_ = false;  // The last token with any text was part of the reasoning.
  Detokenizer detokenizer_;
  Detokenizer speller_;
  StopFilter filter_;
  // They would give away a stop string, so each waits until its token's text begins to appear.
  std::deque<TokenLogprobs> held_;
  int64_t decoded_characters_ = 0;
  int64_t released_characters_ = 0;
  int64_t tokens_ = 0;
  bool finished_ = false;
};

}  // namespace moe::serve
