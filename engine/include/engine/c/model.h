/* Models: a checkpoint's weights on a device. Immutable and thread-safe.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_MODEL_H_
#define ENGINE_C_MODEL_H_

#include "engine/c/checkpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_MODEL_H_ */
