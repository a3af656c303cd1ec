/* The C interface of libengine. engine/engine.h wraps it for C++.
 *
 * Errors    A call that can fail returns a moe_error, which the caller frees, or NULL. A call that
 *           refuses its input has changed nothing. The library never aborts, exits or prints.
 * Handles   Each has a _free that accepts NULL. A handle keeps alive what it was made from, so they
 *           may be freed in any order. A call that fails to make one sets it to NULL.
 * Structs   Zero one, set struct_size to its sizeof, then set what you need: 0 and NULL mean the
 *           default. Later versions only append fields, and an older library refuses a struct
 *           that sets one of those.
 * Text      UTF-8. Paths and names end in NUL; other text comes with its length.
 * Tensors   DLPack's, dense and row-major. Those that the library hands out are read-only.
 * Ranks     With a group in its target, a model's experts are spread over the group's ranks. Every
 *           rank then makes the calls marked "Collective", in the same order; all others concern
 *           one rank alone. Such a call that fails on one rank fails on all, without delay. If
 *           that gives the peers MOE_UNAVAILABLE, as a NULL pointer or a malformed struct does, the
 *           group has been aborted. See engine/ranks.h.
 */
#ifndef ENGINE_C_API_H_
#define ENGINE_C_API_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define MOE_ABI_VERSION 1
#define MOE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions, errors and logs ---- */

/* The library serves every program that was built with a MOE_ABI_VERSION up to this. */
MOE_API int32_t moe_abi_version(void);
MOE_API const char* moe_version(void);

typedef enum moe_code {
  MOE_OK = 0, /* The code of a NULL error. */
  MOE_INVALID_ARGUMENT = 1,
  MOE_NOT_FOUND = 2,
  MOE_UNSUPPORTED = 3,
  MOE_OUT_OF_MEMORY = 4, /* Of the host, the device or the KV cache. */
  MOE_CORRUPT = 5,
  MOE_UNAVAILABLE = 6, /* The system refused, or a device failed. */
  MOE_CANCELLED = 7,
  MOE_INTERNAL = 8
} moe_code;

typedef struct moe_error moe_error;
MOE_API moe_code moe_error_code(const moe_error* error);
/* One line that names the cause. It lives as long as the error. */
MOE_API const char* moe_error_message(const moe_error* error);
MOE_API void moe_error_free(moe_error* error);

typedef enum moe_severity { MOE_INFO = 0, MOE_WARNING = 1 } moe_severity;
/* Called from any thread, one call at a time. It must not call the library. NULL drops messages. */
typedef void (*moe_log_callback)(void* user, moe_severity severity, const char* message,
                                 size_t length);
MOE_API void moe_set_log_callback(moe_log_callback callback, void* user);

/* Told how many bytes of the total are done. Returning non-zero cancels the call. May be NULL. */
typedef int (*moe_progress_callback)(void* user, int64_t done, int64_t total);

/* Bytes that the library hands to the caller: text, or int32_t token ids. */
typedef struct moe_buffer moe_buffer;
MOE_API const void* moe_buffer_data(const moe_buffer* buffer);
MOE_API size_t moe_buffer_bytes(const moe_buffer* buffer);
MOE_API void moe_buffer_free(moe_buffer* buffer);

/* ---- Checkpoints: a graph and its weights, mapped from disk. Immutable and thread-safe. ---- */

typedef struct moe_checkpoint moe_checkpoint;

typedef struct moe_checkpoint_info {
  size_t struct_size;
  const char* family; /* "" when it has none. Pointers live as long as the checkpoint. */
  int64_t parameters;
  int64_t stored_bytes;
  /* The rest is 0 unless it is a language model. */
  int64_t vocabulary;
  int64_t context_length;
  int64_t moe_layers;
  int64_t experts; /* Of every MoE layer, as is top_k; 0 where they differ. */
  int64_t top_k;
  const int32_t* stop_tokens;
  size_t stop_token_count;
} moe_checkpoint_info;

/* Opens a .moe file or a Hugging Face folder, which must not change while it is open. */
MOE_API moe_error* moe_checkpoint_open(const char* path, moe_checkpoint** checkpoint);
/* The model of a Hugging Face config.json with new weights, drawn as transformers draws them. A
 * tokenizer that lies beside the file is taken along. Without one, a vocabulary of at least 256
 * gets a tokenizer of bytes. */
MOE_API moe_error* moe_checkpoint_from_config(const char* path, uint64_t seed,
                                              moe_checkpoint** checkpoint);
MOE_API moe_error* moe_checkpoint_get_info(const moe_checkpoint* checkpoint,
                                           moe_checkpoint_info* info);
/* The same model with its routed experts' weights in `scheme`: "fp8" is E4M3 with a scale for each
 * block of 128 x 128, and "int8", "int4" and "mxfp4" have one for each 32 along a row. Encoding
 * waits for a save or a load, so this takes no memory and checks only the weights' recorded hashes.
 * An optimiser's state is left out. */
MOE_API moe_error* moe_checkpoint_quantise(const moe_checkpoint* checkpoint, const char* scheme,
                                           moe_progress_callback progress, void* user,
                                           moe_checkpoint** quantised);
/* Writes a .moe file. A failure leaves an earlier file at `path` whole. */
MOE_API moe_error* moe_checkpoint_save(const moe_checkpoint* checkpoint, const char* path,
                                       moe_progress_callback progress, void* user);
typedef enum moe_export_flags { MOE_EXPORT_BF16 = 1, MOE_EXPORT_F32 = 2 } moe_export_flags;
/* Writes a folder that transformers loads. Weights keep their stored type unless `flags` gives one.
 * Quantised ones are widened to bf16 first. */
MOE_API moe_error* moe_checkpoint_export(const moe_checkpoint* checkpoint, const char* folder,
                                         uint32_t flags, moe_progress_callback progress,
                                         void* user);
/* Reads every tensor of a .moe file and compares its hash. A folder is MOE_UNSUPPORTED. */
MOE_API moe_error* moe_checkpoint_verify(const moe_checkpoint* checkpoint,
                                         moe_progress_callback progress, void* user);
MOE_API void moe_checkpoint_free(moe_checkpoint* checkpoint);

/* ---- Models: a checkpoint's weights on a device. Immutable and thread-safe. ---- */

typedef enum moe_dtype { MOE_BF16 = 0, MOE_F32 = 1 } moe_dtype;

typedef enum moe_overlap {
  MOE_OVERLAP_AUTO = 0, /* Transfers run beside computation wherever the cost model sees a gain. */
  MOE_OVERLAP_OFF = 1
} moe_overlap;

struct moe_group;

/* The caller's source of memory on the target's device. Both are called from the thread that makes
 * or frees a handle, and never during a step. */
typedef struct moe_allocator {
  size_t struct_size;
  void* user; /* Must outlive every handle that was made with it. */
  void* (*allocate)(void* user, DLDevice device, size_t bytes, size_t alignment); /* Or NULL. */
  void (*free)(void* user, DLDevice device, void* memory, size_t bytes);
} moe_allocator;

/* Where and how to compute. */
typedef struct moe_target {
  size_t struct_size;
  const char* device; /* "auto" (default), "cpu", "cuda" or "cuda:N". */
  /* A list, with commas. "auto" (default) takes the best variant that passes its probe, and
   * "portable" no tuned one. With "invariant" a token's bits do not depend on its batch, or on how
   * its sequence was cut into steps. "hopper" or "linear:cublaslt" asks for a variant, and fails if
   * it cannot be had; "-NAME" turns one off, and "+NAME" admits one unprobed. ENGINE_KERNELS comes
   * before it. */
  const char* kernels;
  int32_t dtype;   /* A moe_dtype. */
  int32_t threads; /* On the CPU. Default: one a core, shared among a machine's ranks. */

  /* This rank's end of a group; NULL is one rank alone. A GPU that `device` does not number is
   * chosen by the local rank. `dtype` and the fields below are the same on all ranks. */
  struct moe_group* group;
  const int32_t* expert_ranks; /* The rank of each expert. Default: even runs, in order. */
  size_t expert_count;
  int32_t overlap; /* A moe_overlap. */
  int32_t chunks; /* Split a step's tokens into so many, 1 to 8. Default: the cost model chooses. */

  /* Gives weights, caches and workspaces. Default: the device's own. The library still takes a
   * little host memory itself, some of it pinned. */
  const moe_allocator* allocator;
  int64_t writable_weights; /* Non-zero: see moe_model_update_weight. Widens quantised weights. */

  /* Where tuned kernels prove themselves before their first use: "here", "child" (in an `engine`
   * process, where a crash or a hang does no harm) or "skip". Default: ENGINE_PROBES, else "here".
   */
  const char* probes;
  /* A folder that keeps their verdicts, and what `engine tune` has chosen; or "off". Default:
   * ENGINE_CACHE, else "off". */
  const char* cache;
  /* A cudaStream_t that may be in a capture during this call. If it is, no probe runs, and the new
   * handle does without the variants that have no verdict yet. See moe_warm_up. */
  void* stream;

  /* So many adjacent ranks of the group form a team, in which each holds a shard of attention, of
   * the dense MLPs and of the vocabulary. Default 1; it divides the group's size. The ranks of a
   * team make the same calls with the same inputs, and get the same results. For models, contexts
   * and trainers; a stepper or a layer refuses it. */
  int64_t tensor_parallel;

  /* Non-zero: a model's experts can move between the ranks, see moe_model_balance. Each layer then
   * has room for so many more copies of experts, on all ranks together. */
  int32_t balance_experts;
  int32_t expert_replicas;
} moe_target;

/* Runs every probe that a model or a layer on `target` may need, so that none runs later. `target`
 * may be NULL, and has no group. */
MOE_API moe_error* moe_warm_up(const moe_target* target);

typedef struct moe_model moe_model;

/* Collective. A rank reads only its own experts and shards. `target` may be NULL. A model with a
 * group is not thread-safe: it belongs to the thread that uses the group. */
MOE_API moe_error* moe_model_load(const moe_checkpoint* checkpoint, const moe_target* target,
                                  moe_progress_callback progress, void* user, moe_model** model);
/* "cpu" or "cuda", and a name for people. Both live as long as the model. */
MOE_API const char* moe_model_device_kind(const moe_model* model);
MOE_API const char* moe_model_device_name(const moe_model* model);
/* Overwrites a weight where it lies, so contexts and captured graphs stay valid. The target must
 * have writable_weights. `weight` has the whole parameter's shape, of which a rank takes its own
 * experts. One on a GPU has the type that the model holds it in (matrices the compute type, vectors
 * f32), and is copied on `stream` with no wait. One on the host has any float type, and the call
 * waits for `stream`. No step may run meanwhile, except earlier or later on that stream. */
MOE_API moe_error* moe_model_update_weight(moe_model* model, const char* name,
                                           const DLTensor* weight, void* stream);

typedef struct moe_balance {
  size_t struct_size;
  /* The busiest rank's share of the load, over the mean rank's: 1 is even. Layers run one after
   * another, so it is taken for each, and weighted by their loads. */
  double before;
  double after;
  int64_t moved; /* Copies of experts that were made, on all ranks. */
} moe_balance;

/* Collective. Places the experts of a model that was loaded with balance_experts, and replicates
 * the busiest, to even out `load`: this rank's counts from moe_context_get_load, or their growth of
 * late. Contexts and captured graphs stay valid, and results change only by rounding. No step may
 * run meanwhile. `balance` may be NULL. */
MOE_API moe_error* moe_model_balance(moe_model* model, const int64_t* load, size_t count,
                                     moe_balance* balance);
MOE_API void moe_model_free(moe_model* model);

typedef struct moe_named_tensor {
  const char* name;
  DLTensor tensor;
} moe_named_tensor;

/* Named host tensors that the library hands to the caller. */
typedef struct moe_tensors moe_tensors;
MOE_API const moe_named_tensor* moe_tensors_data(const moe_tensors* tensors);
MOE_API size_t moe_tensors_count(const moe_tensors* tensors);
MOE_API void moe_tensors_free(moe_tensors* tensors);

typedef enum moe_run_flags {
  MOE_RECORD_ROUTING = 1,
  MOE_REPLAY_ROUTING = 2,
  MOE_COUNT_LOAD = 4 /* For a context alone: see moe_context_get_load. */
} moe_run_flags;

/* Runs any graph once on host tensors, and waits. Floats come back as f32. A language model takes
 * input_ids (int32 or int64, [batch, length]) and gives logits [batch, length, vocabulary].
 * MOE_RECORD_ROUTING adds the result `routing` [batch, length, moe_layers, top_k] (for other
 * graphs, a `routing.N` [tokens, top_k] for each router). Given as an input, it is replayed;
 * MOE_REPLAY_ROUTING insists on that input.
 * Collective: all ranks give the same inputs, each computes a share, and all get the results. */
MOE_API moe_error* moe_model_run(const moe_model* model, const moe_named_tensor* inputs,
                                 size_t input_count, uint32_t flags, moe_tensors** results);

/* ---- Contexts: sequences of a language model in a paged KV cache. One thread at a time. ---- */

typedef struct moe_context_options {
  size_t struct_size;
  int64_t max_sequences; /* Default 1, at most 4096. */
  int64_t max_length;    /* Of one sequence. Default: the model's context length. */
  int64_t cache_tokens;  /* Of all sequences together. Default: each at its longest. */
  /* A longer step is taken in chunks. Default 512 (CPU) or 8192 (GPU), and fewer beyond 4 ranks. */
  int64_t chunk_tokens;
  int64_t chunk_logits; /* Rows of logits in a chunk. Default, and at least, max_sequences. */
  uint64_t flags;       /* Of moe_run_flags. */
} moe_context_options;

typedef enum moe_logits { MOE_LOGITS_LAST = 0, MOE_LOGITS_ALL = 1, MOE_LOGITS_NONE = 2 } moe_logits;

/* Tokens to append to one sequence, and how to choose the next. That choice depends only on the
 * logits, the seed and the position. */
typedef struct moe_extension {
  size_t struct_size;
  const int32_t* tokens;
  size_t token_count;
  uint64_t seed;
  int32_t sequence;  /* 0 to max_sequences - 1. */
  int32_t logits;    /* A moe_logits: the rows to compute logits for. */
  float temperature; /* Default 0: greedy. */
  float top_p;       /* Default 1. */
  int64_t top_k;     /* Default: all. */
} moe_extension;

/* In place of a next token. */
enum {
  MOE_TOKEN_NONE = -1, /* The extension has MOE_LOGITS_NONE. */
  /* The largest logit, with NaN as the lowest, is not finite: the weights are damaged, or the
   * activations overflowed. The step itself has succeeded, and extended the sequence. */
  MOE_TOKEN_NOT_FINITE = -2
};

/* Host memory of a step, each with its length in elements. Rows follow the extensions' order. */
typedef struct moe_step_buffers {
  size_t struct_size;
  int32_t* next_tokens; /* One an extension: an id, or a MOE_TOKEN_ constant. */
  size_t next_token_count;
  float* logits; /* [rows asked for, vocabulary] */
  size_t logit_count;
  int32_t* recorded_routing; /* [tokens, moe_layers, top_k], with MOE_RECORD_ROUTING. */
  size_t recorded_routing_count;
  const int32_t* replayed_routing; /* Likewise; required with MOE_REPLAY_ROUTING. */
  size_t replayed_routing_count;
  int64_t* tokens_of_all_ranks; /* Gets how many the step took: 0 when every rank was idle. */
} moe_step_buffers;

typedef struct moe_context_stats {
  size_t struct_size;
  int64_t device_bytes;    /* Beside the model's weights. */
  int64_t free_tokens;     /* In the cache's unused pages. */
  int64_t non_finite_rows; /* On which a router met a NaN or an infinity, over all steps. */
  int64_t page_tokens;     /* The cache is taken and freed in pages of so many. */
} moe_context_stats;

typedef struct moe_context moe_context;

/* Takes all the memory that the context will ever need. `options` may be NULL.
 * Collective, with the same options on all ranks. Each has sequences and a cache of its own. */
MOE_API moe_error* moe_context_create(const moe_model* model, const moe_context_options* options,
                                      moe_context** context);
/* Extends different sequences, prompts and single tokens alike, and waits for the results. After
 * MOE_UNAVAILABLE the context is of no more use. It allocates nothing. `buffers` may be NULL.
 * Collective: a rank with nothing to extend gives no extensions, and serves its experts to the
 * others. A step that one rank refuses is refused by all, and the group stays usable. So is one in
 * which the ranks of a tensor team differ in their extensions, or in those sequences' lengths. */
MOE_API moe_error* moe_context_step(moe_context* context, const moe_extension* extensions,
                                    size_t extension_count, const moe_step_buffers* buffers);
MOE_API moe_error* moe_context_length(const moe_context* context, int32_t sequence,
                                      int64_t* length);
/* Forgets a sequence's tokens from `length` on, and frees their pages. */
MOE_API moe_error* moe_context_truncate(moe_context* context, int32_t sequence, int64_t length);
/* Makes `sequence` begin with the first `length` tokens of `source`, in place of what it held. They
 * share pages, so nothing is computed or copied, and each can then change without the other. A
 * sequence that goes on from within a shared page takes one free page for its own copy, unless all
 * the page's other holders have left it. */
MOE_API moe_error* moe_context_share(moe_context* context, int32_t sequence, int32_t source,
                                     int64_t length);
MOE_API moe_error* moe_context_get_stats(moe_context* context, moe_context_stats* stats);
/* With MOE_COUNT_LOAD: how often this rank's tokens have chosen each expert, over all steps, as
 * [moe_layers, experts]. `count` is that many. The sum over the ranks is each expert's load, so
 * of a tensor team only the first rank counts. */
MOE_API moe_error* moe_context_get_load(moe_context* context, int64_t* load, size_t count);
MOE_API void moe_context_free(moe_context* context);

/* ---- One MoE layer on the caller's stream and tensors. Immutable and thread-safe. ---- */

typedef enum moe_score { MOE_SOFTMAX = 0, MOE_SIGMOID = 1 } moe_score;

typedef struct moe_layer_options {
  size_t struct_size;
  int64_t hidden;
  int64_t width;      /* Of one expert. */
  int64_t experts;    /* At most 1024. */
  int64_t top_k;      /* At most 32. */
  int64_t max_tokens; /* Of one call. Default 2^20; a larger one takes no memory. */
  int32_t score;      /* A moe_score. */
  int32_t raw_scores; /* Non-zero: do not renormalise the chosen scores. */
  double scale;       /* Of the mixing weights. Default 1. */
  int64_t trains;     /* Non-zero: also plan the backward pass. */
  /* Non-zero: a call brings expert_ids and expert_weights, and no router. */
  int64_t caller_routes;
  /* "fp8": w_in and w_out are E4M3 (DLPack's type code 10) with scales, and a call quantises the
   * rows that it multiplies them by. "int8", "int4", "mxfp4": they are uint8 with scales, two codes
   * of 4 bits share a byte, and hidden and width are multiples of 32. Such a layer cannot train.
   * Default: none. */
  const char* quantisation;
} moe_layer_options;

/* Tensors are on the layer's device and in its dtype; on a GPU they are aligned to 16 bytes. */
typedef struct moe_layer_call {
  size_t struct_size;
  const DLTensor* x;      /* [tokens, hidden] */
  const DLTensor* router; /* [experts, hidden] */
  const DLTensor* w_in;   /* [experts, 2 * width, hidden]: gate rows, then up rows */
  const DLTensor* w_out;  /* [experts, hidden, width] */
  const DLTensor* y;      /* [tokens, hidden], written */
  void* workspace;        /* Device memory with any contents, in use until the stream is done. */
  size_t workspace_bytes;
  void* stream; /* A cudaStream_t; NULL is the default stream. The CPU ignores it. */
  /* NULL, or for a layer that trains, device memory in which forward leaves what backward needs:
   * the routing and the product before SwiGLU. It may move only by a multiple of 256 bytes. */
  void* saved;
  size_t saved_bytes;
  /* With caller_routes. An id outside the experts, such as -1, chooses none. */
  const DLTensor* expert_ids;     /* int32 [tokens, top_k] */
  const DLTensor* expert_weights; /* f32 [tokens, top_k] */
  /* With a group: the same on all ranks, and at least the tokens of each. Default: this rank's. */
  int64_t most_tokens;
  /* With "fp8": f32 [experts, ceil(rows / 128), ceil(columns / 128)] for each of the two, where a
   * weight is its code times the scale of its block. With the other quantisations:
   * [experts, rows, columns / 32], bf16, or uint8 for "mxfp4". See moe_layer_quantise_weights. */
  const DLTensor* w_in_scales;
  const DLTensor* w_out_scales;
} moe_layer_call;

/* Each has the shape and dtype of the tensor whose gradient it is. */
typedef struct moe_layer_gradients {
  size_t struct_size;
  const DLTensor* x; /* Written, as the next three are. */
  const DLTensor* router;
  const DLTensor* w_in;
  const DLTensor* w_out;
  const DLTensor* y;              /* Read. */
  const DLTensor* expert_weights; /* With caller_routes, written in place of `router`. */
} moe_layer_gradients;

typedef struct moe_layer moe_layer;

/* With a group, this and forward are collective, and the layer belongs to the group's thread. A
 * rank then gives the w_in and w_out of its own experts alone, in order, and may have no tokens.
 * Ranks do not meet before a call, so one that is refused aborts the group. Such a layer cannot
 * train. */
MOE_API moe_error* moe_layer_create(const moe_layer_options* options, const moe_target* target,
                                    moe_layer** layer);
/* Enough for any call of up to `tokens` tokens, however they are routed. */
MOE_API moe_error* moe_layer_workspace_bytes(const moe_layer* layer, int64_t tokens, size_t* bytes);
/* y = the SwiGLU experts' outputs, mixed by the router. On a GPU it queues the work and returns;
 * it allocates and reads back nothing, so a CUDA graph can capture it. On the CPU it computes. */
MOE_API moe_error* moe_layer_forward(const moe_layer* layer, const moe_layer_call* call);
/* For a layer with a quantisation: queues, as forward does, the writing of `codes` and `scales` for
 * `weights`, which is w_in or w_out in the layer's dtype. It concerns one rank alone. A layer on a
 * GPU can do so only for "fp8"; one on the CPU makes the other codes for it. */
MOE_API moe_error* moe_layer_quantise_weights(const moe_layer* layer, const DLTensor* weights,
                                              const DLTensor* codes, const DLTensor* scales,
                                              void* stream);
/* The sizes for a forward or backward call of `tokens` tokens that has `saved`. */
MOE_API moe_error* moe_layer_training_bytes(const moe_layer* layer, int64_t tokens,
                                            size_t* workspace_bytes, size_t* saved_bytes);
/* Queues, as forward does, the gradients of a forward call that had `saved`. `call` is that call's,
 * with its inputs unchanged; y may be NULL, and the workspace another. An expert that got no token
 * has a gradient of exactly 0. */
MOE_API moe_error* moe_layer_backward(const moe_layer* layer, const moe_layer_call* call,
                                      const moe_layer_gradients* gradients);
/* Waits for `stream`. With a group, a peer that is dead or late gives an error by the deadline. */
MOE_API moe_error* moe_layer_wait(const moe_layer* layer, void* stream);
MOE_API void moe_layer_free(moe_layer* layer);

/* ---- Text. A tokenizer is immutable and thread-safe; a detokenizer is one thread's. ---- */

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

#endif /* ENGINE_C_API_H_ */
