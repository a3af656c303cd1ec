/* Contexts: sequences of a language model in a paged KV cache. One thread at a time.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_CONTEXT_H_
#define ENGINE_C_CONTEXT_H_

#include "engine/c/model.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_CONTEXT_H_ */
