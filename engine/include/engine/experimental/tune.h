/* UNSTABLE: what `engine tune` does. Any release may change or remove it. */
#ifndef ENGINE_EXPERIMENTAL_TUNE_H_
#define ENGINE_EXPERIMENTAL_TUNE_H_

#include "engine/experimental/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A choice holds for one op at one shape, so these should be the sizes of the later work. */
typedef struct moe_experimental_tune_options {
  size_t struct_size;
  /* The most sequences that decode together: it, and each power of two below it, is timed. Default
   * 64. In training, the rows of a pass. Default 8. */
  int64_t batch;
  /* Tokens of each. Default 1024, or 512 in training, and at most the model's context length. */
  int64_t length;
  /* The most tokens of prompts in one run of a plan, with the powers of two below it. Default 512
   * on a CPU and 8192 on a GPU. Not in training. */
  int64_t chunk_tokens;
  int64_t fp8;    /* In training, a moe_fp8_recipe. */
  uint64_t flags; /* MOE_EXPERIMENTAL_TRAIN, and with it MOE_EXPERIMENTAL_RECOMPUTE. */
} moe_experimental_tune_options;

/* Loads a language model on one rank and runs it on random tokens. Wherever an op has several
 * admitted variants or tiles it times them, and stores one that clearly beats the default in the
 * target's cache, which must be on. Targets that are opened later with that cache use it.
 *
 * Gives `cache` (the file), the sizes, and `problems`, each with `op`, `key`, `shapes`, `stored`,
 * and `default`, `chosen` and all `rivals` as a `kernel` with its `us`. `options` may be NULL. */
MOE_API moe_error* moe_experimental_tune(const moe_checkpoint* checkpoint, const moe_target* target,
                                         const moe_experimental_tune_options* options,
                                         moe_buffer** json);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_TUNE_H_ */
