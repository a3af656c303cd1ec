/* UNSTABLE, as engine/experimental/c_api.h is.
 *
 * GPU memory that the kernels of all ranks can read and write, for engine/experimental/tiles.cuh.
 * engine/experimental/symmetric_heap.h wraps these calls. The collective ones block and allocate,
 * so no kernel may be waiting for a peer when they are made.
 */
#ifndef ENGINE_EXPERIMENTAL_HEAP_H_
#define ENGINE_EXPERIMENTAL_HEAP_H_

#include "engine/ranks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's end of a heap. It keeps its group alive, and one thread at a time uses the two. */
typedef struct moe_experimental_heap moe_experimental_heap;

typedef struct moe_experimental_heap_options {
  size_t struct_size;
  int64_t gpu;   /* This rank's, as cudaSetDevice numbers them. */
  int64_t bytes; /* Of the memory for Put and Get, the same on all ranks. Collectives need none. */
  double deadline_seconds; /* Of each wait in a kernel. Default: the group's. */
} moe_experimental_heap_options;

/* Collective. Ranks of one process share their pointers, and others CUDA IPC handles. Gives
 * MOE_UNSUPPORTED, and leaves the group sound, if the ranks are more than 16, are on several
 * machines, or cannot all reach each other's memory. */
MOE_API moe_error* moe_experimental_heap_create(moe_group* group,
                                                const moe_experimental_heap_options* options,
                                                moe_experimental_heap** heap);
/* This rank's copy of the memory. It is zeroed at first, and aligned to 256 bytes. */
MOE_API void* moe_experimental_heap_data(const moe_experimental_heap* heap);

/* The same on all ranks. */
typedef struct moe_experimental_heap_context_options {
  size_t struct_size;
  int32_t team_size;   /* The ranks that share each collective. Default: all. */
  int32_t team_stride; /* How far apart they are in the group. Default 1. */
  int32_t blocks;      /* The most that a kernel has. Default: the rank's share of the SMs. */
  int32_t slot_bytes;  /* What a block sends a peer in a round. Default 128 KiB / team_size. */
} moe_experimental_heap_context_options;

/* Collective. Fills the moe::tiles::DeviceContext at `context`, whose kLayout and size the caller
 * gives. It has flags of its own, and serves until the heap is freed. `options` may be NULL. */
MOE_API moe_error* moe_experimental_heap_new_context(
    moe_experimental_heap* heap, const moe_experimental_heap_context_options* options,
    int32_t layout, size_t context_bytes, void* context);

/* The first failure that this rank's kernels have met, which sticks. It waits for no stream, and
 * any thread may call it. */
MOE_API moe_error* moe_experimental_heap_check(const moe_experimental_heap* heap);
/* Ends the waits of this rank's kernels, and through them its peers'. Any thread may call it. */
MOE_API void moe_experimental_heap_abort(moe_experimental_heap* heap);
/* The kernels of all ranks must have ended. */
MOE_API void moe_experimental_heap_free(moe_experimental_heap* heap);

typedef struct moe_experimental_collective_bench_options {
  size_t struct_size;
  const int64_t* sizes; /* The bytes of the whole matrix, in bf16. */
  size_t size_count;
  int64_t always_nccl; /* Non-zero times NCCL on a shared GPU too, which only processes can. */
} moe_experimental_collective_bench_options;

/* Collective, on the target's group and GPU. Times each collective of tiles.cuh at each size:
 * `device_name`, `ranks_per_gpu`, `one_process`, `multiprocessors` (of a rank), `nccl` (its
 * version) or `no_nccl` (why not), and `results`, each with `op`, `algorithm`, `bytes`, `us` and
 * `bus_bytes_per_second`. */
MOE_API moe_error* moe_experimental_collective_bench(
    const moe_experimental_collective_bench_options* options, const moe_target* target,
    moe_buffer** json);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_HEAP_H_ */
