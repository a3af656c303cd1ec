#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/c_api.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"

namespace moe::inline v1 {

using Tokens = std::vector<int32_t>;

struct EncodeOptions {
  bool parse_special = false;  // A special token's text becomes that token. Never for users' text.
  bool add_special = false;    // Add what the model expects around a text, such as a start token.
};

struct Message {
  std::string role;  // "system", "user" or "assistant"
  std::string content;
};

struct Dialogue {
  Tokens ids;
  std::vector<int32_t> spoken;  // For each id, 1 if the assistant says it or ends its turn with it.
};

namespace internal {

inline std::vector<moe_message> ToC(const std::vector<Message>& messages) {
  std::vector<moe_message> views;
  views.reserve(messages.size());
  for (const auto& [role, content] : messages) {
    views.push_back({role.c_str(), content.data(), content.size()});
  }
  return views;
}

}  // namespace internal

// A checkpoint's tokenizer and chat format. Thread-safe.
class Tokenizer {
 public:
  static Result<Tokenizer> Create(const Checkpoint& checkpoint) {
    return internal::Receive<Tokenizer, moe_tokenizer*>(moe_tokenizer_create, checkpoint.get());
  }
  explicit Tokenizer(moe_tokenizer* handle) : handle_(handle) {}

  Result<Tokens> Encode(std::string_view text, EncodeOptions options = {}) const {
    const uint32_t flags = (options.parse_special ? MOE_PARSE_SPECIAL : 0) |
                           (options.add_special ? MOE_ADD_SPECIAL : 0);
    return internal::ReceiveBuffer<Tokens>(moe_tokenizer_encode, get(), text.data(), text.size(),
                                           flags);
  }

  // A conversation, up to where the assistant speaks. No message's text becomes a control token.
  // MOE_NOT_FOUND: there is no chat template; MOE_UNSUPPORTED: the library does not know it.
  Result<Tokens> EncodeChat(const std::vector<Message>& messages) const {
    const std::vector<moe_message> views = internal::ToC(messages);
    return internal::ReceiveBuffer<Tokens>(moe_tokenizer_encode_chat, get(), views.data(),
                                           views.size());
  }
  // With a `reasoning_effort` of "low", "medium" or "high", or none for the template's own.
  // MOE_UNSUPPORTED also means that the format has no such setting.
  Result<Tokens> EncodeChat(const std::vector<Message>& messages,
                            const std::optional<std::string>& reasoning_effort) const {
    const std::vector<moe_message> views = internal::ToC(messages);
    return internal::ReceiveBuffer<Tokens>(moe_tokenizer_encode_chat_with_effort, get(),
                                           views.data(), views.size(),
                                           reasoning_effort ? reasoning_effort->c_str() : nullptr);
  }

  // A whole conversation, to train on. It needs a message from the assistant.
  Result<Dialogue> EncodeDialogue(const std::vector<Message>& messages) const {
    const std::vector<moe_message> views = internal::ToC(messages);
    moe_buffer* ids = nullptr;
    moe_buffer* spoken = nullptr;
    moe_error* error =
        moe_tokenizer_encode_dialogue(get(), views.data(), views.size(), &ids, &spoken);
    if (error != nullptr) return internal::Take(error);
    using Buffer = internal::Handle<moe_buffer, moe_buffer_free>;
    const Buffer owners[] = {Buffer(ids), Buffer(spoken)};
    const auto copy = [](const Buffer& buffer) {
      const auto* first = static_cast<const int32_t*>(moe_buffer_data(buffer.get()));
      return Tokens(first, first + moe_buffer_bytes(buffer.get()) / sizeof(int32_t));
    };
    return Dialogue{copy(owners[0]), copy(owners[1])};
  }

  // The ids that end the assistant's turn.
  Result<Tokens> ChatStopTokens() const {
    return internal::ReceiveBuffer<Tokens>(moe_tokenizer_chat_stop_tokens, get());
  }

  const moe_tokenizer* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_tokenizer, moe_tokenizer_free> handle_;
};

// Turns one stream of ids into text. A piece holds whole characters, and lasts until the next call.
class Detokenizer {
 public:
  // `continues_text` keeps a leading space that the start of a text would lose.
  static Result<Detokenizer> Create(const Tokenizer& tokenizer, bool continues_text = false) {
    return internal::Receive<Detokenizer, moe_detokenizer*>(moe_detokenizer_create, tokenizer.get(),
                                                            continues_text ? 1 : 0);
  }
  // For the assistant's reply to a chat. In a format with channels its text is the answer alone.
  static Result<Detokenizer> ForReply(const Tokenizer& tokenizer) {
    return internal::Receive<Detokenizer, moe_detokenizer*>(moe_detokenizer_create_for_reply,
                                                            tokenizer.get());
  }
  explicit Detokenizer(moe_detokenizer* handle) : handle_(handle) {}

  // The text that `id` completes.
  Result<std::string_view> Push(int32_t id) { return Piece(moe_detokenizer_push, id); }
  // The text that was still held back.
  Result<std::string_view> Finish() { return Piece(moe_detokenizer_finish); }
  // The reasoning that the last of those calls kept out of a reply's text.
  Result<std::string_view> Reasoning() { return Piece(moe_detokenizer_reasoning); }

 private:
  template <typename Function, typename... Arguments>
  Result<std::string_view> Piece(Function function, Arguments... arguments) {
    const char* text = nullptr;
    size_t bytes = 0;
    moe_error* error = function(handle_.get(), arguments..., &text, &bytes);
    if (error != nullptr) return internal::Take(error);
    return std::string_view(text, bytes);
  }

  internal::Handle<moe_detokenizer, moe_detokenizer_free> handle_;
};

}  // namespace moe::inline v1
