/* d = einsum(equation, a, b), such as "EBCM,EMH->EBCH", as a direct call and in a graph.
 *
 * An equation is read as NumPy reads it. Each term has at most 6 labels and repeats none, each
 * label is in at least two terms, and there is no ellipsis and no broadcasting. A result without
 * labels has the shape [1]. The labels that are in all three terms number the experts, at most
 * 65536. Sums are f32. The conventions are those of engine/c_api.h, and docs/einsum.md has the
 * rest. */
#ifndef ENGINE_EINSUM_H_
#define ENGINE_EINSUM_H_

#include "engine/c_api.h"
#include "engine/graph.h"
#include "engine/train.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A direct call ---- */

typedef enum moe_einsum_flags {
  MOE_EINSUM_TRAINS = 1 /* Also plan moe_einsum_backward. */
} moe_einsum_flags;

typedef struct moe_einsum_options {
  size_t struct_size;
  const char* equation;
  const int64_t* a_shape;
  size_t a_rank;
  const int64_t* b_shape;
  size_t b_rank;
  uint64_t flags; /* Of moe_einsum_flags. */
  /* A moe_fp8_recipe. Each call then quantises a as rows and b as weights, and multiplies in FP8.
   */
  int32_t fp8;
  /* Of MOE_FP8_DELAYED: the updates that it remembers, at most 1024. Default 16. */
  int32_t amax_history;
} moe_einsum_options;

/* It holds plans, and no memory of the device. Thread-safe. */
typedef struct moe_einsum moe_einsum;

/* `target` may be NULL, and has no group of ranks. */
MOE_API moe_error* moe_einsum_create(const moe_einsum_options* options, const moe_target* target,
                                     moe_einsum** einsum);
MOE_API void moe_einsum_free(moe_einsum* einsum);

/* The shapes live as long as the einsum. */
typedef struct moe_einsum_info {
  size_t struct_size;
  const int64_t* d_shape;
  size_t d_rank;
  const int64_t* amax_history_shape;
  size_t amax_history_rank; /* 0 unless the recipe is MOE_FP8_DELAYED. */
} moe_einsum_info;

MOE_API moe_error* moe_einsum_get_info(const moe_einsum* einsum, moe_einsum_info* info);

/* Enough for any call. */
MOE_API moe_error* moe_einsum_workspace_bytes(const moe_einsum* einsum, size_t* bytes);

/* Tensors are dense, on the target's device and of its type. On a GPU they are aligned to 16 bytes.
 */
typedef struct moe_einsum_call {
  size_t struct_size;
  const DLTensor* a;
  const DLTensor* b;
  const DLTensor* d; /* Written. */
  /* With MOE_FP8_DELAYED, and NULL otherwise: all of the recipe's state, which starts as zeros.
   * f32 [1 + updates, 2, experts], for a and for the gradient of d. Calls raise entry 0 to the
   * amaxes that they meet, and scale by the largest of the other entries, unless that is 0. */
  const DLTensor* amax_history;

  void* workspace; /* Device memory with any contents, in use until the stream is done. */
  size_t workspace_bytes;
  void* stream; /* A cudaStream_t; NULL is the default stream. The CPU ignores it. */
} moe_einsum_call;

/* On a GPU it queues the work and returns; it allocates and reads back nothing, so a CUDA graph can
 * capture it. On the CPU it computes. */
MOE_API moe_error* moe_einsum_run(const moe_einsum* einsum, const moe_einsum_call* call);

/* Each has the shape and the type of its tensor. */
typedef struct moe_einsum_gradients {
  size_t struct_size;
  const DLTensor* d; /* Read. */
  const DLTensor* a; /* Each written. One may be NULL. */
  const DLTensor* b;
} moe_einsum_gradients;

/* Like moe_einsum_run, which need not have run. It ignores the d of `call`. */
MOE_API moe_error* moe_einsum_backward(const moe_einsum* einsum, const moe_einsum_call* call,
                                       const moe_einsum_gradients* gradients);

/* Ends an update under MOE_FP8_DELAYED: each entry of the history moves on by one, the last is
 * dropped, and entry 0 is cleared. Like moe_einsum_run, but it ignores a, b and d. */
MOE_API moe_error* moe_einsum_advance(const moe_einsum* einsum, const moe_einsum_call* call);

/* ---- In a graph, on the terms of engine/graph.h ---- */

/* A label may stand for the tokens, if it is summed, or is in one operand and leads the result. */
MOE_API moe_value moe_graph_einsum(moe_graph* graph, const char* equation, moe_value a,
                                   moe_value b);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EINSUM_H_ */
