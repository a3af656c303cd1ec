#include <algorithm>
#include <memory>

#include "engine/api/boundary.h"
#include "engine/api/handles.h"
#include "engine/text/chat.h"
#include "engine/text/reply.h"
#include "engine/text/tokenizer.h"

struct moe_tokenizer {
  moe::Tokenizer tokenizer;
  moe::StatusOr<moe::ChatFormat> chat;  // Plain text needs none, so its error waits for a chat.
  std::vector<int32_t> stop_tokens;     // The checkpoint's.
};

struct moe_detokenizer {
  moe::ReplyReader reader;
  moe::ReplyReader::Pieces pieces;  // The last that were handed out.
};

namespace moe::api {
namespace {

// Empty when the checkpoint lacks it.
std::string_view BlobOf(const Checkpoint& checkpoint, std::string_view name) {
  const auto found = checkpoint.blobs.find(name);
  return found == checkpoint.blobs.end() ? "" : found->second.bytes;
}

StatusOr<std::vector<Message>> ToConversation(std::span<const moe_message> messages) {
  std::vector<Message> conversation;
  for (const auto& [role, content, content_bytes] : messages) {
    MOE_REQUIRE_POINTER(role);
    MOE_REQUIRE_ARRAY(content, content_bytes);
    conversation.push_back({role, std::string(std::string_view(content, content_bytes))});
  }
  return conversation;
}

template <typename Next>
moe_error* HandOut(moe_detokenizer* detokenizer, const char** text, size_t* bytes,
                   const Next& next) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(detokenizer);
    MOE_REQUIRE_POINTER(text);
    MOE_REQUIRE_POINTER(bytes);
    detokenizer->pieces = next(detokenizer->reader);
    *text = detokenizer->pieces.answer.c_str();
    *bytes = detokenizer->pieces.answer.size();
    return OkStatus();
  });
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_tokenizer_create(const moe_checkpoint* checkpoint,
                                        moe_tokenizer** tokenizer) {
  return Produce(tokenizer, [&]() -> StatusOr<moe_tokenizer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    const Checkpoint& source = *checkpoint->checkpoint;
    if (!source.blobs.contains("tokenizer.json"))
      return NotFound("the model has no tokenizer.json");
    MOE_ASSIGN_OR_RETURN(Tokenizer parsed, Tokenizer::FromJson(BlobOf(source, "tokenizer.json")));
    StatusOr<ChatFormat> chat = ChatFormat::Recognise(BlobOf(source, "tokenizer_config.json"),
                                                      BlobOf(source, "chat_template.jinja"));
    // That is no fault of the template, and must not be remembered as one.
    if (absl::IsResourceExhausted(chat.status())) return chat.status();
    return new moe_tokenizer{std::move(parsed), std::move(chat), checkpoint->stop_tokens};
  });
}

MOE_API moe_error* moe_tokenizer_encode(const moe_tokenizer* tokenizer, const char* text,
                                        size_t bytes, uint32_t flags, moe_buffer** ids) {
  return Produce(ids, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(tokenizer);
    MOE_REQUIRE_ARRAY(text, bytes);
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_PARSE_SPECIAL | MOE_ADD_SPECIAL));
    const EncodeOptions options{.parse_special = (flags & MOE_PARSE_SPECIAL) != 0,
                                .add_special = (flags & MOE_ADD_SPECIAL) != 0};
    MOE_ASSIGN_OR_RETURN(const auto encoded, tokenizer->tokenizer.Encode({text, bytes}, options));
    return new moe_buffer(encoded);
  });
}

MOE_API moe_error* moe_tokenizer_encode_chat(const moe_tokenizer* tokenizer,
                                             const moe_message* messages, size_t message_count,
                                             moe_buffer** ids) {
  return moe_tokenizer_encode_chat_with_effort(tokenizer, messages, message_count, nullptr, ids);
}

MOE_API moe_error* moe_tokenizer_encode_chat_with_effort(const moe_tokenizer* tokenizer,
                                                         const moe_message* messages,
                                                         size_t message_count,
                                                         const char* reasoning_effort,
                                                         moe_buffer** ids) {
  return Produce(ids, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(tokenizer);
    MOE_REQUIRE_ARRAY(messages, message_count);
    StatusOr<ChatFormat> chat = tokenizer->chat;
    if (chat.ok() && reasoning_effort != nullptr) chat = chat->WithEffort(reasoning_effort);
    MOE_RETURN_IF_ERROR(chat.status());
    MOE_ASSIGN_OR_RETURN(const auto conversation, ToConversation({messages, message_count}));
    MOE_ASSIGN_OR_RETURN(const auto encoded,
                         chat->Encode(tokenizer->tokenizer, conversation, tokenizer->stop_tokens));
    return new moe_buffer(encoded);
  });
}

MOE_API moe_error* moe_tokenizer_encode_dialogue(const moe_tokenizer* tokenizer,
                                                 const moe_message* messages, size_t message_count,
                                                 moe_buffer** ids, moe_buffer** spoken) {
  if (spoken != nullptr) *spoken = nullptr;
  return Produce(ids, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(spoken);
    MOE_REQUIRE_POINTER(tokenizer);
    MOE_REQUIRE_ARRAY(messages, message_count);
    MOE_RETURN_IF_ERROR(tokenizer->chat.status());
    MOE_ASSIGN_OR_RETURN(const auto conversation, ToConversation({messages, message_count}));
    MOE_ASSIGN_OR_RETURN(const Dialogue dialogue,
                         tokenizer->chat->EncodeDialogue(tokenizer->tokenizer, conversation,
                                                         tokenizer->stop_tokens));
    auto encoded = std::make_unique<moe_buffer>(dialogue.ids);
    *spoken = new moe_buffer(dialogue.spoken);
    return encoded.release();
  });
}

MOE_API moe_error* moe_tokenizer_chat_stop_tokens(const moe_tokenizer* tokenizer,
                                                  moe_buffer** ids) {
  return Produce(ids, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(tokenizer);
    MOE_RETURN_IF_ERROR(tokenizer->chat.status());
    std::vector<int32_t> stops = tokenizer->chat->StopTokens(tokenizer->tokenizer);
    for (const int32_t id : tokenizer->stop_tokens) {
      if (std::ranges::find(stops, id) == stops.end()) stops.push_back(id);
    }
    return new moe_buffer(stops);
  });
}

MOE_API void moe_tokenizer_free(moe_tokenizer* tokenizer) { delete tokenizer; }

MOE_API moe_error* moe_detokenizer_create(const moe_tokenizer* tokenizer, int continues_text,
                                          moe_detokenizer** detokenizer) {
  return Produce(detokenizer, [&]() -> StatusOr<moe_detokenizer*> {
    MOE_REQUIRE_POINTER(tokenizer);
    return new moe_detokenizer{
        ReplyReader(Detokenizer(tokenizer->tokenizer, continues_text != 0), std::nullopt)};
  });
}

MOE_API moe_error* moe_detokenizer_create_for_reply(const moe_tokenizer* tokenizer,
                                                    moe_detokenizer** detokenizer) {
  return Produce(detokenizer, [&]() -> StatusOr<moe_detokenizer*> {
    MOE_REQUIRE_POINTER(tokenizer);
    MOE_RETURN_IF_ERROR(tokenizer->chat.status());
    const std::optional<ChannelTokens> channels =
        tokenizer->chat->has_channels() ? ChannelTokens::Of(tokenizer->tokenizer) : std::nullopt;
    return new moe_detokenizer{ReplyReader(Detokenizer(tokenizer->tokenizer), channels)};
  });
}

MOE_API moe_error* moe_detokenizer_push(moe_detokenizer* detokenizer, int32_t id, const char** text,
                                        size_t* bytes) {
  return HandOut(detokenizer, text, bytes, [id](ReplyReader& stream) { return stream.Push(id); });
}

MOE_API moe_error* moe_detokenizer_finish(moe_detokenizer* detokenizer, const char** text,
                                          size_t* bytes) {
  return HandOut(detokenizer, text, bytes, [](ReplyReader& stream) { return stream.Finish(); });
}

MOE_API moe_error* moe_detokenizer_reasoning(const moe_detokenizer* detokenizer, const char** text,
                                             size_t* bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(detokenizer);
    MOE_REQUIRE_POINTER(text);
    MOE_REQUIRE_POINTER(bytes);
    *text = detokenizer->pieces.reasoning.c_str();
    *bytes = detokenizer->pieces.reasoning.size();
    return OkStatus();
  });
}

MOE_API void moe_detokenizer_free(moe_detokenizer* detokenizer) { delete detokenizer; }

}  // extern "C"
}  // namespace moe::api
