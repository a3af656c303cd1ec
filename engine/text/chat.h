#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/tokenizer.h"
#include "ops/base/status.h"

namespace moe {

namespace text {
struct ChatStyle;
}

struct Message {
  std::string role;  // "system", "user" or "assistant"
  std::string content;
};

struct Dialogue {
  std::vector<int32_t> ids;
  std::vector<int32_t> spoken;  // For each id, 1 if the assistant says it or ends its turn with it.
};

// The way that a model expects a conversation to be written. Immutable, so threads may share one.
class ChatFormat {
 public:
  // Finds the built-in format that writes what the checkpoint's template writes. Either argument
  // may be empty, and the separate file wins over the config's `chat_template`. NotFound means that
  // there is no template; Unsupported, that it is none of ours.
  static StatusOr<ChatFormat> Recognise(std::string_view tokenizer_config_json,
                                        std::string_view chat_template_jinja);

  std::string_view name() const;
  // Its replies are framed as reply.h says.
  bool has_channels() const;

  // This format, asking for "low", "medium" or "high" reasoning effort. Unsupported where the
  // template has no such setting.
  StatusOr<ChatFormat> WithEffort(std::string_view effort) const;

  // The ids of a conversation that ends with a user's message, then of the generation prompt. The
  // text of a message never becomes a control token, one of StopTokens or one of the checkpoint's
  // `stop_tokens`. Some formats state the date: `today`, or else the local one.
  StatusOr<std::vector<int32_t>> Encode(const Tokenizer& tokenizer,
                                        std::span<const Message> messages,
                                        std::span<const int32_t> stop_tokens = {}) const;
  StatusOr<std::vector<int32_t>> Encode(const Tokenizer& tokenizer,
                                        std::span<const Message> messages,
                                        std::chrono::year_month_day today,
                                        std::span<const int32_t> stop_tokens = {}) const;

  // A whole conversation, to train on, with the guards of Encode. A last reply keeps its reasoning.
  StatusOr<Dialogue> EncodeDialogue(const Tokenizer& tokenizer, std::span<const Message> messages,
                                    std::span<const int32_t> stop_tokens = {}) const;

  // The ids that end a reply.
  std::vector<int32_t> StopTokens(const Tokenizer& tokenizer) const;

 private:
  explicit ChatFormat(std::shared_ptr<const text::ChatStyle> style) : style_(std::move(style)) {}

  std::shared_ptr<const text::ChatStyle> style_;
};

}  // namespace moe
