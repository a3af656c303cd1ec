#pragma once

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

struct AttentionOptions {
  float scale;
  int window;
  bool decode;
};

// ---- portable.cu: any type and head size ----
// Also for keeping_attention.
cudaError_t PortableAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                              int head_size);
cudaError_t PortablePagedAttention(const Queue& queue, const Call& call,
                                   const AttentionOptions& options);

// ---- paged_flash.cu: bf16, heads of 64 or 128 ----
inline constexpr int kMaxFlashGroup = 16;  // Query heads a key head.
struct FlashSplit {
  int blocks;  // That share the keys of one head in decoding.
  int64_t workspace_bytes;
};
FlashSplit PlanFlashSplit(const Chip& chip, int64_t sequences, const Dims& q, const Dims& cache);
// The first takes the sequences of several rows, and the second those of one. With no
// `blocks` to share its keys, a single row gets the bits that the first would give it.
cudaError_t MmaPromptAttention(const Queue& queue, const Call& call,
                               const AttentionOptions& options);
cudaError_t SingleRowAttention(const Queue& queue, const Call& call,
                               const AttentionOptions& options, int blocks);

// ---- flash/paged_hopper.cu: as MmaPromptAttention, on sm_90 ----
inline constexpr int64_t kMaxHopperCacheRows = 1 << 29;  // Keys and values of all heads.
int64_t HopperPromptWorkspace(int64_t rows, int64_t sequences);
cudaError_t HopperPromptAttention(const Queue& queue, const Call& call,
                                  const AttentionOptions& options);

// ---- portable_grad.cu: any type and head size ----
cudaError_t PortableAttentionGrad(const Queue& queue, const Call& call,
                                  const AttentionOptions& options, int head_size);
int64_t PortableAttentionGradWorkspace(const Dims& q, int head_size);

// ---- flash/: packed rows in bf16; also for keeping_attention ----
// Heads of 64 or 128, or of 192 with values of 128.
inline constexpr int64_t kMaxTiledAttentionRows = 1 << 29;
int64_t TiledAttentionWorkspace(const Dims& q);
int64_t TiledAttentionGradWorkspace(const Dims& q, int head_size);
cudaError_t MmaAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                         int head_size);
cudaError_t MmaAttentionGrad(const Queue& queue, const Call& call, const AttentionOptions& options,
                             int head_size);
// Only on sm_90.
cudaError_t HopperAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                            int head_size);
cudaError_t HopperAttentionGrad(const Queue& queue, const Call& call,
                                const AttentionOptions& options, int head_size);

}  // namespace moe::cuda
