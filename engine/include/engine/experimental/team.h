/* UNSTABLE, as engine/experimental/c_api.h is.
 *
 * A matrix product and a collective among the T ranks of a group, as one call. It is one kernel
 * where the GPUs allow that and it pays, and a product and a transfer elsewhere.
 * engine/experimental/team_gemm.h wraps these calls, and docs/fused-collectives.md has the rest.
 */
#ifndef ENGINE_EXPERIMENTAL_TEAM_H_
#define ENGINE_EXPERIMENTAL_TEAM_H_

#include "engine/ranks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A rank's product is x times its weight transposed. The bias has n elements, and is added once.
 *
 *                        x       weight    y
 *   GEMM_ALL_REDUCE      [m, k]  [n, k]    [m, n]    the sum of all ranks' products
 *   GEMM_REDUCE_SCATTER  [m, k]  [T n, k]  [m, n]    this rank's columns of that sum
 *   GEMM_ALL_GATHER      [m, k]  [n, k]    [m, T n]  all ranks' results, side by side
 *   ALL_GATHER_GEMM      [m, k]  [n, T k]  [m, n]    from all ranks' x, side by side
 *
 * For the first, all ranks give the same bias. */
typedef enum moe_experimental_team_op {
  MOE_EXPERIMENTAL_GEMM_ALL_REDUCE = 0,
  MOE_EXPERIMENTAL_GEMM_REDUCE_SCATTER = 1,
  MOE_EXPERIMENTAL_GEMM_ALL_GATHER = 2,
  MOE_EXPERIMENTAL_ALL_GATHER_GEMM = 3
} moe_experimental_team_op;

/* The same on all ranks. */
typedef struct moe_experimental_team_gemm_options {
  size_t struct_size;
  int64_t op; /* A moe_experimental_team_op. */
  int64_t weight_rows;
  int64_t weight_columns;
  int64_t max_rows; /* The largest m. The GEMM holds device memory in proportion. */
  int64_t biased;   /* Non-zero: each call gives a bias. */
} moe_experimental_team_gemm_options;

/* One thread at a time uses it and its group, and a group's calls all go on one stream. */
typedef struct moe_experimental_team_gemm moe_experimental_team_gemm;

/* Collective, on the target's group. Without one, T is 1. */
MOE_API moe_error* moe_experimental_team_gemm_create(
    const moe_experimental_team_gemm_options* options, const moe_target* target,
    moe_experimental_team_gemm** gemm);

/* Sets `fused` to 1 if a call on so many rows is one kernel, and otherwise to 0. */
MOE_API moe_error* moe_experimental_team_gemm_is_fused(const moe_experimental_team_gemm* gemm,
                                                       int64_t rows, int32_t* fused);

/* Tensors are dense and on the target's device; on a GPU, aligned to 16 bytes. The bias is f32, and
 * the others have the target's type. */
typedef struct moe_experimental_team_gemm_call {
  size_t struct_size;
  const DLTensor* x;
  const DLTensor* weight;
  const DLTensor* bias;
  const DLTensor* y; /* Written. */
  void* stream;      /* A cudaStream_t; NULL is the default stream. The CPU ignores it. */
} moe_experimental_team_gemm_call;

/* Collective, with the same m on all ranks. On a GPU it queues the work and returns, and can be
 * captured where the group's transport can. On the CPU it computes. An error fails the group. */
MOE_API moe_error* moe_experimental_team_gemm_run(moe_experimental_team_gemm* gemm,
                                                  const moe_experimental_team_gemm_call* call);
/* Waits for `stream` under the group's deadline, and reports a rank that stayed away. */
MOE_API moe_error* moe_experimental_team_gemm_wait(moe_experimental_team_gemm* gemm, void* stream);
/* Its calls must have ended. */
MOE_API void moe_experimental_team_gemm_free(moe_experimental_team_gemm* gemm);

typedef struct moe_experimental_team_bench_options {
  size_t struct_size;
  /* Of an MLP whose width is shared among the ranks. The two sums are timed on its second product,
   * and the two gathers on its first. Both sizes are rounded up to 8 for each rank. */
  int64_t hidden;
  int64_t width;
  const int64_t* rows;
  size_t row_count;
} moe_experimental_team_bench_options;

/* Collective, on the target's group and GPU. Times each op with a bias on each number of rows:
 * `device_name`, `ranks_per_gpu`, `one_process`, `multiprocessors` (of a rank), and `results`, each
 * with `op`, `rows`, `weight`, `fused_us`, `unfused_us`, `product_us` (with no collective), and
 * `planned`, the form that a plan takes. Where the ranks cannot have the fused kernels, `not_timed`
 * says why, in place of `results`. */
MOE_API moe_error* moe_experimental_team_bench(const moe_experimental_team_bench_options* options,
                                               const moe_target* target, moe_buffer** json);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_TEAM_H_ */
