/* Training. The conventions are those of engine/c_api.h, and docs/training.md has the formulas.
 *
 * A step is forward, backward and update. Gradients add up over backward calls until an update or
 * moe_trainer_clear_gradients. Each call takes host tensors, and waits for its results.
 *
 * On several ranks each has its own tokens and its own experts. Losses, gradients and parameters
 * are those of all ranks together, so they do not depend on how many there are.
 */
#ifndef ENGINE_TRAIN_H_
#define ENGINE_TRAIN_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum moe_algorithm { MOE_ADAMW = 0, MOE_SGD = 1 } moe_algorithm;

/* What an update does. Here 0 means 0, so start from moe_optimiser_get_defaults. */
typedef struct moe_optimiser {
  size_t struct_size;
  int32_t algorithm;     /* A moe_algorithm. */
  int32_t decay_vectors; /* Non-zero: norms' weights and biases decay too. */
  double learning_rate;  /* 0.001 */
  double beta1;          /* 0.9 */
  double beta2;          /* 0.999 */
  double epsilon;        /* 1e-8 */
  double momentum;       /* Of SGD. */
  double weight_decay;
  double max_norm; /* Gradients are clipped to this norm, taken over all of them. 0: never. */

  int64_t warmup_steps; /* The rate rises over so many updates. */
  int64_t cosine_steps; /* Then it falls along a cosine until this update. 0: it stays. */
  double final_rate;    /* Where the cosine ends. */

  double balance_loss; /* The weight of the routers' balance loss, */
  double z_loss;       /* and of their z-loss. */
  double bias_rate;    /* The step by which each router's bias moves towards an even load. */
} moe_optimiser;

MOE_API moe_error* moe_optimiser_get_defaults(moe_optimiser* optimiser);

/* Beside MOE_RECORD_ROUTING and MOE_REPLAY_ROUTING, which add the outputs or inputs `routing.N`. */
typedef enum moe_trainer_flags {
  MOE_OWN_LOSS = 16,        /* A language model gives `logits`, and takes no targets. */
  MOE_RECOMPUTE = 32,       /* Keep only each layer's input, and compute the rest again. */
  MOE_INPUT_GRADIENTS = 64, /* Backward gives the output `grad.NAME` for each float input. */
  MOE_RESUME = 128          /* Go on with the checkpoint's moments and count of steps. */
} moe_trainer_flags;

/* How the operands of products in FP8 are scaled. docs/fp8.md has the formulas. */
typedef enum moe_fp8_recipe {
  MOE_FP8_NONE = 0,    /* The products are not in FP8. */
  MOE_FP8_CURRENT = 1, /* For each expert, by the operand's largest magnitude, its amax. */
  MOE_FP8_DELAYED = 2, /* For each expert, by the largest amax of the last updates. */
  MOE_FP8_BLOCK = 3    /* For each 128 elements of a row, and each 128 x 128 weights. */
} moe_fp8_recipe;

typedef struct moe_trainer_options {
  size_t struct_size;
  int64_t max_tokens; /* Of one forward call on one rank. Default 2048. */
  uint64_t flags;     /* Of moe_trainer_flags. */
  /* Default: the checkpoint's with MOE_RESUME, else the defaults. */
  const moe_optimiser* optimiser;
  /* Parameters that get no gradient and no optimiser state, by name, where * stands for any run of
   * characters. A pattern that matches nothing is refused. */
  const char* const* frozen;
  size_t frozen_count;
  /* A moe_fp8_recipe, for the experts' products. Like the target's type, it is given anew with
   * MOE_RESUME, and may differ from the checkpoint's. */
  int32_t fp8;
  /* Of MOE_FP8_DELAYED: the updates that it remembers, at most 1024. Default 16. */
  int32_t amax_history;
} moe_trainer_options;

/* One thread at a time. After MOE_UNAVAILABLE it is of no more use. */
typedef struct moe_trainer moe_trainer;

/* Collective, with the same options on all ranks. Takes all the device memory that training will
 * need. `target` and `options` may be NULL. */
MOE_API moe_error* moe_trainer_create(const moe_checkpoint* checkpoint, const moe_target* target,
                                      const moe_trainer_options* options,
                                      moe_progress_callback progress, void* user,
                                      moe_trainer** trainer);
MOE_API void moe_trainer_free(moe_trainer* trainer);

/* Of the tokens of all ranks. */
typedef struct moe_losses {
  size_t struct_size;
  double cross_entropy; /* The mean over the targets; 0 without any. */
  double balance;       /* Means over the MoE layers, before their weights. */
  double z;
  int64_t targets; /* That are not ignored. */
  int64_t tokens;  /* That are not padding. */
} moe_losses;

typedef enum moe_forward_flags {
  MOE_EVALUATE = 1 /* Keep nothing for backward, and count no load. */
} moe_forward_flags;

/* Collective. A rank without tokens gives no inputs. `losses` may be NULL.
 *
 * A graph takes its own inputs, and may be given `mask`, an integer for each token: 0 marks
 * padding, which counts in no router's loss or load.
 *
 * A language model takes `input_ids`, and optionally three more inputs. All are integers of one
 * shape, [batch, length] or [length].
 * - `mask` is as above. No token attends to padding.
 * - `positions` is 0 where a sequence begins, then counts up, so that a row can hold several.
 *   Default: a sequence begins with each row and after padding.
 * - `targets` has the id that should follow each token, or -100 to ignore it. Default: the next id
 *   of the sequence. Padding has none. */
MOE_API moe_error* moe_trainer_forward(moe_trainer* trainer, const moe_named_tensor* inputs,
                                       size_t input_count, uint32_t flags, moe_losses* losses);
/* Copies this rank's outputs of the last forward, and of the backward after it. Floats come back as
 * f32, with a row for each token. */
MOE_API moe_error* moe_trainer_get_outputs(moe_trainer* trainer, moe_tensors** outputs);

/* Collective, once after each forward. Adds `scale` times the gradient of the whole loss: the cross
 * entropy, the routers' weighted losses, and a loss of the caller's own. That is given by its
 * gradient for each of this rank's float outputs, under the output's name. */
MOE_API moe_error* moe_trainer_backward(moe_trainer* trainer,
                                        const moe_named_tensor* output_gradients, size_t count,
                                        double scale);

typedef struct moe_update {
  size_t struct_size;
  int64_t step;         /* Updates so far, this one and skipped ones included. */
  int64_t skipped;      /* Non-zero: a gradient was not finite, so no rank has changed anything. */
  double gradient_norm; /* Before clipping. */
  double learning_rate;
  double imbalance; /* The busiest expert's load over the mean, averaged over the MoE layers. */
} moe_update;

/* Collective. Takes a step of the optimiser, and clears the gradients. `update` may be NULL. */
MOE_API moe_error* moe_trainer_update(moe_trainer* trainer, moe_update* update);
/* Collective. */
MOE_API moe_error* moe_trainer_clear_gradients(moe_trainer* trainer);

MOE_API moe_error* moe_trainer_get_optimiser(const moe_trainer* trainer, moe_optimiser* optimiser);
/* Collective. What decides the memory cannot change: the algorithm, `decay_vectors`, and whether
 * `momentum` and `bias_rate` may be other than 0. */
MOE_API moe_error* moe_trainer_set_optimiser(moe_trainer* trainer, const moe_optimiser* optimiser);

/* Pointers live as long as the trainer. */
typedef struct moe_trainer_info {
  size_t struct_size;
  const char* device_kind;
  const char* device_name;
  int64_t device_bytes; /* All that this rank holds there. */
  int64_t steps;        /* Updates so far. */
  size_t parameter_count;
  const char* note; /* With MOE_RESUME, what moe_trainer_save was given; else "". */
} moe_trainer_info;
MOE_API moe_error* moe_trainer_get_info(const moe_trainer* trainer, moe_trainer_info* info);

typedef struct moe_parameter_info {
  size_t struct_size;
  const char* name;
  const int64_t* shape;
  int32_t rank;
  int32_t trained; /* 0 for one that is frozen, or that no gradient reaches. */
} moe_parameter_info;
MOE_API moe_error* moe_trainer_get_parameter_info(const moe_trainer* trainer, size_t index,
                                                  moe_parameter_info* info);

typedef enum moe_aspect { MOE_VALUE = 0, MOE_GRADIENT = 1 } moe_aspect;

/* Collective. A whole parameter in f32, or the gradient that it has gathered so far. `count` is the
 * number of its elements. */
MOE_API moe_error* moe_trainer_read(moe_trainer* trainer, const char* name, int32_t aspect,
                                    float* elements, size_t count);
/* Collective, with the same elements on all ranks. */
MOE_API moe_error* moe_trainer_write(moe_trainer* trainer, const char* name, int32_t aspect,
                                     const float* elements, size_t count);

/* How often the tokens of all ranks chose each expert for the last update: an int64_t for each
 * expert of each MoE layer in turn. */
MOE_API moe_error* moe_trainer_get_load(const moe_trainer* trainer, moe_buffer** load);

typedef enum moe_save_flags {
  MOE_WEIGHTS_ONLY = 1 /* In the compute type. Such a file runs, but cannot be resumed. */
} moe_save_flags;

/* Collective. Rank 0 writes a .moe file, with f32 weights and the optimiser's state, that any
 * number of ranks can run or resume. Gradients are not in it. A failure or a crash leaves an
 * earlier file at `path` whole. `note` is NULL or the caller's own text, such as its place in the
 * data. */
MOE_API moe_error* moe_trainer_save(moe_trainer* trainer, const char* path, const char* note,
                                    uint32_t flags);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_TRAIN_H_ */
