#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "cli/commands.h"
#include "cli/rank.h"
#include "engine/engine.h"

namespace moe::cli {

enum class Finish {
  kStop,     // The model ended its answer.
  kLength,   // It reached the most tokens that were asked for.
  kContext,  // It filled the context.
  kInterrupted,
};
std::string_view NameOf(Finish finish);

struct Request {
  Tokens prompt;  // Not empty, and shorter than the context.
  Tokens stop_tokens;
  int64_t max_tokens = 0;
  Sampling sampling;
  bool continues_text = false;  // The answer goes on from the prompt's text.
  bool is_chat = false;         // The prompt is a conversation, whose reply may have channels.
  // Takes each piece of a reply's reasoning as it comes. May be empty.
  std::function<void(std::string_view)> stream_reasoning;
};

struct Answer {
  double prefill_rate() const { return prefill_tokens > 0 ? prefill_tokens / prefill_seconds : 0; }
  // The first token comes with the prefill.
  double decode_rate() const { return ids.size() > 1 ? (ids.size() - 1) / decode_seconds : 0; }
  // A line for people.
  std::string Speed() const;

  Tokens ids;  // With the stop token, if one came.
  std::string text;
  std::string reasoning;  // What a format with channels keeps apart from the text.
  Finish finish = Finish::kInterrupted;
  int64_t prefill_tokens = 0;  // Those of the prompt that were not in the cache.
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

// The ids of plain text. A failure names `source`: the option, file or line that the text is from.
Tokens EncodeNamed(const Tokenizer& tokenizer, std::string_view source, std::string_view text);

// Fails, naming the option, unless the chat format takes the --reasoning-effort that was given.
void CheckEffort(const Tokenizer& tokenizer, const TextOptions& options);

// Names the model's settings and the user's options that will have no effect on the answers.
void NoteIdleSettings(const TextOptions& options, const Checkpoint& checkpoint);

// Answers prompts in one sequence. What a prompt shares with the last is not computed again.
// The sequence lives on the team of rank 0: while that is in Generate, the other ranks are in
// Serve.
class Generator {
 public:
  // Collective.
  Generator(const Rank& rank, const Model& model, int64_t context_length, bool count_load = false);

  Context& context() { return context_; }

  // Hands `stream` each piece of text as it comes. It stops early once Interrupted().
  // The other ranks do not time out while `stream` waits for the reader of standard output.
  Answer Generate(const Tokenizer& tokenizer, const Request& request,
                  const std::function<void(std::string_view)>& stream);
  // Lends this rank's experts and shards to rank 0 for one answer.
  void Serve();

 private:
  // Collective, before each step. Rank 0 tells its team how it will extend the sequence, and all
  // get what they are to do, which is valid until the next call. One without tokens is idle.
  Extension Announce(const Extension& extension);
  // Sends the other ranks from their steps to wait for `work`, and then back if there is `more`.
  void Pause(const std::function<void()>& work, bool more);
  void Decode(const Tokenizer& tokenizer, const Request& request, int32_t next,
              const std::function<void(std::string_view)>& stream, Answer& answer);
  // Returns the first token of the answer, or -1 if interrupted.
  int32_t Prefill(const Request& request, Answer& answer);
  int32_t Extend(std::span<const int32_t> tokens, Logits logits, const Sampling& sampling);

  const Rank& rank_;
  int64_t context_length_;
  int64_t chunk_tokens_;
  Context context_;
  Tokens cached_;
  Tokens announced_;
};

}  // namespace moe::cli
