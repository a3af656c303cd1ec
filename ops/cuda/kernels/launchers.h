#pragma once

// The host's way into each CUDA kernel. A launcher takes the operands of the op that it is named
// after, and only queues work. Tensors are aligned to 16 bytes, and weights have the activations'
// type.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/defs/glu.h"
#include "ops/defs/rotation.h"
#include "ops/defs/routing.h"
#include "ops/device/call.h"

namespace moe::cuda {

// What launchers need to know of a device.
struct Chip {
  int ordinal = 0;
  int capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
};

struct Queue {
  cudaStream_t stream = nullptr;
  Chip chip;
  // Multiprocessors to leave to a transfer. A persistent kernel then takes fewer, and no kernel
  // starts early, since its waiting blocks would sit on them.
  int spare = 0;

  Queue For(const Call& call) const { return {stream, chip, call.spare_multiprocessors}; }
  int multiprocessors() const { return chip.multiprocessors - spare; }
};

// ---- rowwise.cu ----
cudaError_t Add(const Queue& queue, const Call& call, float scale);
cudaError_t CacheWrite(const Queue& queue, const Call& call);
cudaError_t Clamp(const Queue& queue, const Call& call, float limit);
cudaError_t Embedding(const Queue& queue, const Call& call, float scale);
cudaError_t EpCombine(const Queue& queue, const Call& call);
cudaError_t EpDispatch(const Queue& queue, const Call& call);
cudaError_t Rope(const Queue& queue, const Call& call, const RopeShape& shape, float scale);
cudaError_t ScatterRows(const Queue& queue, const Call& call);
cudaError_t SigmoidGate(const Queue& queue, const Call& call);
cudaError_t Slice(const Queue& queue, const Call& call, int64_t begin);
// Also biased_sum, which alone has a bias and a `first_run`.
cudaError_t SumBlocks(const Queue& queue, const Call& call, int first_run);
cudaError_t SumRows(const Queue& queue, const Call& call);
cudaError_t Swiglu(const Queue& queue, const Call& call, const Glu& glu);
cudaError_t TakeRows(const Queue& queue, const Call& call);
// Sets each row of `target` to the f32 vector `row`.
cudaError_t RepeatRow(const Queue& queue, const Tensor& row, const Tensor& target);

// ---- norm.cu ----
cudaError_t RmsNorm(const Queue& queue, const Call& call, float epsilon);
cudaError_t AddRmsNorm(const Queue& queue, const Call& call, float scale, float epsilon);

// ---- routing.cu ----
cudaError_t Route(const Queue& queue, const Call& call, const RouteOptions& options);
int64_t EpPrepareWorkspace(int64_t experts);
cudaError_t EpPrepare(const Queue& queue, const Call& call);

// ---- addressing.cu ----
cudaError_t ClipSequences(const Queue& queue, const Call& call, int chunk);
cudaError_t SpreadOffsets(const Queue& queue, const Call& call, int slices, int slice);
cudaError_t CountLoad(const Queue& queue, const Call& call);
cudaError_t PickReplicas(const Queue& queue, const Call& call);
cudaError_t OwnExperts(const Queue& queue, const Call& call, int rank, int per_rank);
cudaError_t PickRanks(const Queue& queue, const Call& call, int per_rank, int skipped_rank);

// ---- paced_copy.cu ----
// Copies each input to the like output, with an even number of `blocks`, evenly over `seconds`.
cudaError_t PacedCopy(const Queue& queue, const Call& call, int blocks, double seconds);

// ---- sample.cu ----
cudaError_t Sample(const Queue& queue, const Call& call);

// ---- portable_gemm.cu: any type and size ----
cudaError_t PortableLinear(const Queue& queue, const Call& call, float scale);
cudaError_t PortableGroupedGemm(const Queue& queue, const Call& call);

// ---- mma_gemm.cu: bf16, both sizes of the weights multiples of 8 ----
cudaError_t MmaGroupedGemm(const Queue& queue, const Call& call);

// ---- narrow_linear.cu: bf16, depth a multiple of 8 ----
cudaError_t NarrowLinear(const Queue& queue, const Call& call, float scale);

// ---- streaming.cu, streaming_linear.cu: bf16, few tokens, weight rows a multiple of 8 long ----
inline constexpr int kMaxStreamingLinearRows = 4;
inline constexpr int kMaxStreamingTokens = 8;
inline constexpr int kMaxStreamingWidth = 1 << 16;
cudaError_t StreamingLinear(const Queue& queue, const Call& call, float scale);
// For one row.
inline constexpr int kFewStreamingOutputs = 512;
inline constexpr int kMaxStreamingNormBytes = 40 * 1024;
cudaError_t StreamingNormedLinear(const Queue& queue, const Call& call, float branch_scale,
                                  float epsilon, float scale);
// Its workspace holds the activations, [tokens, top_k, width].
cudaError_t StreamingExperts(const Queue& queue, const Call& call, const RouteOptions& options,
                             const Glu& glu);

// ---- attention_inputs.cu: a head size that is a power of two, at least 16 ----
inline constexpr int kMaxAttentionInputColumns = 16384;
struct AttentionInputOptions {
  float epsilon;
  float limit;
  float rope_scale;
};
cudaError_t AttentionInputs(const Queue& queue, const Call& call,
                            const AttentionInputOptions& options);

}  // namespace moe::cuda
