/* The grouped product, as a direct call and in a graph. For each group g:
 *
 *   D[g] = alpha[g] * op(A[g]) * op(B[g]) + beta[g] * C[g]
 *
 * op(A) is M x K and op(B) is K x N. The groups' row-major matrices lie end to end in a tensor of
 * any shape. Each of M, N and K is one constant, or is ragged: an int32 for each group, on the
 * device. Sums are f32. C is not read where beta is 0, and K = 0 gives beta * C.
 *
 * No size on the device can do harm: a negative one counts as 0, and the first group that overruns
 * a tensor is left out, with all after it. The conventions are those of engine/c_api.h, and
 * docs/grouped-gemm.md has the rest. */
#ifndef ENGINE_GEMM_H_
#define ENGINE_GEMM_H_

#include "engine/c_api.h"
#include "engine/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In place of a constant size. */
enum { MOE_RAGGED = -1 };

/* DLPack's kDLFloat8_e4m3fn and kDLFloat8_e5m2, for headers before its version 1.1. */
enum { MOE_DL_E4M3 = 10, MOE_DL_E5M2 = 12 };

/* An FP8 value is its code times an f32 scale. A group's scales are a row-major matrix that lies
 * the way round that its codes do, and the groups' lie end to end. */
typedef enum moe_scaling {
  MOE_UNSCALED = 0,
  MOE_SCALE_GROUP = 1,  /* One for each group. */
  MOE_SCALE_1X128 = 2,  /* One for each 128 elements along K. */
  MOE_SCALE_128X128 = 3 /* One for each square of 128. */
} moe_scaling;

typedef enum moe_gemm_flags {
  MOE_TRANSPOSE_A = 1, /* A is stored K x M. */
  MOE_TRANSPOSE_B = 2, /* B is stored N x K, as a layer's weights are. */
  /* The rest are for a direct call. */
  MOE_GEMM_ALPHA = 4,    /* Calls bring alpha. Otherwise it is 1. */
  MOE_GEMM_ADDS_C = 8,   /* Calls bring c and beta. */
  MOE_GEMM_OFFSETS = 16, /* Ragged sizes come as groups + 1 offsets, and are their differences. */
  MOE_GEMM_TRAINS = 32   /* Also plan moe_gemm_backward. */
} moe_gemm_flags;

/* ---- A direct call ---- */

typedef struct moe_gemm_options {
  size_t struct_size;
  int64_t groups; /* At most 65536. */
  int64_t m;      /* Each a constant, or MOE_RAGGED. */
  int64_t n;
  int64_t k;
  int64_t total_m; /* Of a ragged size: the most that it sums to over the groups. */
  int64_t total_n;
  int64_t total_k;
  int64_t average_m; /* Of a ragged size: a hint for choosing kernels. Default: total / groups. */
  int64_t average_n;
  int64_t average_k;
  uint64_t flags; /* Of moe_gemm_flags. */
  /* f32, f16 or bf16, and for A and B FP8 too; but not both f16 and bf16. Default: the target's. */
  DLDataType a_type;
  DLDataType b_type;
  DLDataType d_type; /* And that of C. */
  int32_t a_scaling; /* Each a moe_scaling. */
  int64_t b_scaling;
} moe_gemm_options;

/* It holds plans, and no memory of the device. Thread-safe. */
typedef struct moe_gemm moe_gemm;

/* `target` may be NULL, and has no group of ranks. */
MOE_API moe_error* moe_gemm_create(const moe_gemm_options* options, const moe_target* target,
                                   moe_gemm** gemm);
MOE_API void moe_gemm_free(moe_gemm* gemm);

/* Enough for any call, forward or backward. */
MOE_API moe_error* moe_gemm_workspace_bytes(const moe_gemm* gemm, size_t* bytes);

/* Tensors are on the target's device, and only their types and numbers of elements count. Matrices
 * of a constant size fill their tensor. Ragged ones may leave room, which is not written. On a GPU,
 * matrices and scales are aligned to 16 bytes. What the options do not call for is NULL. */
typedef struct moe_gemm_call {
  size_t struct_size;
  const DLTensor* a;
  const DLTensor* b;
  const DLTensor* c; /* May be d itself. */
  const DLTensor* d; /* Written. Where a group is left out, it may come to hold anything. */
  const DLTensor* m; /* int32 [groups], for a ragged size. */
  const DLTensor* n;
  const DLTensor* k;
  const DLTensor* alpha; /* f32 [groups] */
  const DLTensor* beta;
  const DLTensor* a_scales; /* f32 */
  const DLTensor* b_scales;

  void* workspace; /* Device memory with any contents, in use until the stream is done. */
  size_t workspace_bytes;
  void* stream; /* A cudaStream_t; NULL is the default stream. The CPU ignores it. */
} moe_gemm_call;

/* On a GPU it queues the work and returns; it allocates and reads back nothing, so a CUDA graph can
 * capture it. On the CPU it computes. */
MOE_API moe_error* moe_gemm_run(const moe_gemm* gemm, const moe_gemm_call* call);

/* Each has the size and the type of its tensor. That of an FP8 matrix is the gradient of its
 * values, in the type of D. */
typedef struct moe_gemm_gradients {
  size_t struct_size;
  const DLTensor* d; /* Read. */
  const DLTensor* a; /* Each written, or NULL if it is not wanted. */
  const DLTensor* b;
  const DLTensor* c;
} moe_gemm_gradients;

/* Like moe_gemm_run, which need not have run. It ignores the c and d of `call`. */
MOE_API moe_error* moe_gemm_backward(const moe_gemm* gemm, const moe_gemm_call* call,
                                     const moe_gemm_gradients* gradients);

/* ---- In a graph, on the terms of engine/graph.h ---- */

typedef struct moe_graph_gemm_options {
  size_t struct_size;
  int64_t groups;
  int64_t m; /* Each a constant, unless its sizes are given. */
  int64_t n;
  int64_t k;
  moe_value m_sizes; /* int32 [groups]; or [groups + 1] offsets, such as those of ep_prepare. */
  moe_value n_sizes;
  moe_value k_sizes;
  int64_t average_m; /* Optional hints. */
  int64_t average_n;
  int64_t average_k;
  uint64_t flags;  /* MOE_TRANSPOSE_A and MOE_TRANSPOSE_B. */
  moe_value c;     /* Optional. */
  moe_value alpha; /* Optional, [groups], and 1 by default. They get no gradient. */
  moe_value beta;
  /* Of the result, which may begin with MOE_TOKENS. Default: that of c; or [groups, M, N]; or, if M
   * alone is ragged, a row for each row of op(A). */
  const int64_t* shape;
  size_t rank;
} moe_graph_gemm_options;

/* The result is zero after its last group. */
MOE_API moe_value moe_graph_grouped_gemm(moe_graph* graph, moe_value a, moe_value b,
                                         const moe_graph_gemm_options* options);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_GEMM_H_ */
