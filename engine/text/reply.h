#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/text/detokenizer.h"

namespace moe {

// The tokens that frame the messages of a reply in gpt-oss's format:
//   <|start|>assistant<|channel|>NAME<|message|>TEXT<|end|>
struct ChannelTokens {
  // Nothing if the tokenizer lacks one.
  static std::optional<ChannelTokens> Of(const Tokenizer& tokenizer);

  int32_t start, channel, message, end;
};

// Turns the ids that follow a generation prompt into an answer and the reasoning that led to it.
class ReplyReader {
 public:
  struct Pieces {
    std::string answer;
    std::string reasoning;
  };

  // Without `channels` all text is the answer.
  ReplyReader(Detokenizer detokenizer, std::optional<ChannelTokens> channels);

  // As those of Detokenizer. The channel `final` is the answer, and so is text without a channel.
  Pieces Push(int32_t id);
  Pieces Finish();

 private:
  struct State {
    bool in_header = false;
    bool framed = false;  // One of the tokens has come.
    bool named = false;   // The header has reached its channel.
    bool answers = true;  // The current message does.
    bool begun = false;   // It has some text.
    bool answered = false;
    bool reasoned = false;
    std::string header;  // Since its last token.
  };

  void Add(const std::string& text, Pieces& pieces);
  void BeginText();

  Detokenizer detokenizer_;
  std::optional<ChannelTokens> channels_;
  State state_;
};

}  // namespace moe
