/* One MoE layer on the caller's stream and tensors. Immutable and thread-safe.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_LAYER_H_
#define ENGINE_C_LAYER_H_

#include "engine/c/model.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_LAYER_H_ */
