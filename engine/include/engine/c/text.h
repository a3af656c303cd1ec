/* Text. A tokenizer is immutable and thread-safe; a detokenizer is one thread's.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_TEXT_H_
#define ENGINE_C_TEXT_H_

#include "engine/c/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct moe_tokenizer moe_tokenizer;

typedef enum moe_encode_flags {
  MOE_PARSE_SPECIAL = 1, /* A special token's text becomes that token. Never for users' text. */
  MOE_ADD_SPECIAL = 2    /* Add what the model expects around a text, such as a start token. */
} moe_encode_flags;

typedef struct moe_message {
  const char* role; /* "system", "user" or "assistant" */
  const char* content;
  size_t content_bytes;
} moe_message;

MOE_API moe_error* moe_tokenizer_create(const moe_checkpoint* checkpoint,
                                        moe_tokenizer** tokenizer);
MOE_API moe_error* moe_tokenizer_encode(const moe_tokenizer* tokenizer, const char* text,
                                        size_t bytes, uint32_t flags, moe_buffer** ids);
/* A conversation in the model's chat format, up to where the assistant speaks. No message's text
 * becomes a control token. MOE_NOT_FOUND: the model has no chat template; MOE_UNSUPPORTED: it has
 * one that the library does not know. */
MOE_API moe_error* moe_tokenizer_encode_chat(const moe_tokenizer* tokenizer,
                                             const moe_message* messages, size_t message_count,
                                             moe_buffer** ids);
/* Likewise, with a `reasoning_effort` of "low", "medium" or "high", or NULL for the template's own.
 * MOE_UNSUPPORTED also means that the format has no such setting. That of gpt-oss has, and also
 * takes the role "developer". */
MOE_API moe_error* moe_tokenizer_encode_chat_with_effort(const moe_tokenizer* tokenizer,
                                                         const moe_message* messages,
                                                         size_t message_count,
                                                         const char* reasoning_effort,
                                                         moe_buffer** ids);
/* A whole conversation, to train on. `spoken` gets an int32_t for each id: 1 within what the
 * assistant says and on the tokens that end its turns, else 0. */
MOE_API moe_error* moe_tokenizer_encode_dialogue(const moe_tokenizer* tokenizer,
                                                 const moe_message* messages, size_t message_count,
                                                 moe_buffer** ids, moe_buffer** spoken);
/* The ids that end the assistant's turn, the checkpoint's own stop tokens among them. */
MOE_API moe_error* moe_tokenizer_chat_stop_tokens(const moe_tokenizer* tokenizer, moe_buffer** ids);
MOE_API void moe_tokenizer_free(moe_tokenizer* tokenizer);

typedef struct moe_detokenizer moe_detokenizer;

/* `continues_text` keeps a leading space that the start of a text would lose. */
MOE_API moe_error* moe_detokenizer_create(const moe_tokenizer* tokenizer, int continues_text,
                                          moe_detokenizer** detokenizer);
/* For the ids that follow moe_tokenizer_encode_chat's. Where the chat format has channels, as that
 * of gpt-oss does, its text is the answer alone, and the rest is reasoning. */
MOE_API moe_error* moe_detokenizer_create_for_reply(const moe_tokenizer* tokenizer,
                                                    moe_detokenizer** detokenizer);
/* The text that `id` completes: whole characters only, valid until the next call. */
MOE_API moe_error* moe_detokenizer_push(moe_detokenizer* detokenizer, int32_t id, const char** text,
                                        size_t* bytes);
/* The text that was still held back. */
MOE_API moe_error* moe_detokenizer_finish(moe_detokenizer* detokenizer, const char** text,
                                          size_t* bytes);
/* The reasoning that the last push or finish completed, valid until the next one. */
MOE_API moe_error* moe_detokenizer_reasoning(const moe_detokenizer* detokenizer, const char** text,
                                             size_t* bytes);
MOE_API void moe_detokenizer_free(moe_detokenizer* detokenizer);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_TEXT_H_ */
