/* One step of a language model on the caller's stream and memory: its tensors, its workspace, its
 * KV pages and its page tables. The conventions are those of engine/c_api.h. A moe_context does the
 * same with memory of its own, from the host. */
#ifndef ENGINE_STEP_H_
#define ENGINE_STEP_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct moe_stepper_options {
  size_t struct_size;
  /* Of one step, with its padding. Default 512 (CPU) or 8192 (GPU); fewer beyond 4 ranks, or if
   * max_sequences of the model's context length hold fewer. */
  int64_t max_tokens;
  int64_t max_sequences; /* Default 1, at most 4096. */
  int64_t max_logits;    /* Rows of them. Default, and at least, max_sequences. */
  uint64_t flags;        /* MOE_COUNT_LOAD, or 0. */
} moe_stepper_options;

/* It holds plans, and no memory of the device. Thread-safe, unless its model has a group. */
typedef struct moe_stepper moe_stepper;

/* Collective. `options` may be NULL. */
MOE_API moe_error* moe_stepper_create(const moe_model* model, const moe_stepper_options* options,
                                      moe_stepper** stepper);
MOE_API void moe_stepper_free(moe_stepper* stepper);

typedef struct moe_stepper_info {
  size_t struct_size;
  DLDevice device;
  size_t workspace_bytes; /* Enough for any step, however its tokens are routed. */
  size_t cache_count;     /* One for each attention layer. */
  int64_t page_tokens;
} moe_stepper_info;
MOE_API moe_error* moe_stepper_get_info(const moe_stepper* stepper, moe_stepper_info* info);

/* What one page of a cache holds. Ask, and do not assume: it differs by model and may by release. A
 * page can be moved or copied as bytes. */
typedef struct moe_page_layout {
  size_t struct_size;
  DLDataType dtype;
  int32_t rank;
  const int64_t* shape; /* Lives as long as the stepper. */
  size_t bytes;
} moe_page_layout;
MOE_API moe_error* moe_stepper_get_page_layout(const moe_stepper* stepper, size_t cache,
                                               moe_page_layout* layout);

typedef enum moe_step_flags {
  /* A promise that takes quicker kernels: new_tokens is ones, and then zeros. On several ranks, all
   * give the same flags. */
  MOE_ONE_TOKEN_EACH = 1
} moe_step_flags;

/* Tensors are on the model's device and aligned to 16 bytes, and hold int32 unless it says
 * otherwise. Their shapes are bounds: how much of them is in use is read from new_tokens when the
 * step runs, so one captured graph serves every batch that fits.
 *
 * The CPU checks what they hold. A GPU cannot without waiting, so there a page or an output row
 * that is out of range is undefined behaviour. */
typedef struct moe_step {
  size_t struct_size;
  /* [tokens]: each sequence's new tokens, end to end. What follows them is not read. */
  const DLTensor* input_ids;
  const DLTensor* new_tokens; /* [sequences]: how many each has here. 0 leaves it out. */
  const DLTensor* lengths;    /* [sequences]: of each, with its new tokens. */
  /* [sequences, width]: the pages of each, in order, as far as its length. Sequences may share
   * pages into which none of them writes. */
  const DLTensor* page_table;
  /* [outputs]: the rows of input_ids whose logits are wanted. One that names a row which is not in
   * use gets anything. NULL wants none. */
  const DLTensor* output_rows;
  const DLTensor* logits; /* f32 [outputs, vocabulary], written. */
  /* Each [pages, the page's shape...], with any contents where no token has been written. */
  const DLTensor* caches;
  size_t cache_count;
  /* With MOE_COUNT_LOAD: int64 [moe_layers, experts], to which each choice of an expert adds 1. */
  const DLTensor* load;

  void* workspace; /* Device memory with any contents, in use until the stream is done. */
  size_t workspace_bytes;
  void* stream;   /* A cudaStream_t; NULL is the default stream. The CPU ignores it. */
  uint64_t flags; /* Of moe_step_flags. */
  /* With a group: the same on all ranks, and at least the tokens, sequences and outputs of each.
   * An idle rank gives empty tensors. Default: this rank's. */
  int64_t most_tokens;
} moe_step;

/* On a GPU it queues the step and returns; it allocates and reads back nothing, so a CUDA graph can
 * capture it. On the CPU it computes. Collective: ranks do not meet before it, so a step that is
 * refused aborts the group. */
MOE_API moe_error* moe_stepper_run(const moe_stepper* stepper, const moe_step* step);
/* Waits for `stream`. With a group, a peer that is dead or late gives an error by the deadline. */
MOE_API moe_error* moe_stepper_wait(const moe_stepper* stepper, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_STEP_H_ */
