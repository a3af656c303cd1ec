#pragma once

// The launchers of the products with packed weights.

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/packed/packing.h"

namespace moe::cuda {

// ---- packed_portable.cu: any type and size ----
cudaError_t PortablePackedGemm(const Queue& queue, const Call& call, Packing packing);

// The others take bf16, and count the 16-byte vectors of a tensor of codes in 32 bits.
inline constexpr int64_t kMaxCodeBytes = int64_t{1} << 35;

// ---- packed_mma.cu ----
cudaError_t MmaPackedGemm(const Queue& queue, const Call& call, Packing packing);
cudaError_t MmaPackedSwiglu(const Queue& queue, const Call& call, Packing packing, const Glu& glu);

// ---- packed_streaming.cu: few tokens ----
// Of a token, and of the hidden layers of all its experts. They are held in shared memory, of which
// every GPU has enough for these.
inline constexpr int kMaxPackedStreamingElements = 40 * 1024;
// Its workspace holds the activations, [tokens, top_k, width].
cudaError_t StreamingPackedExperts(const Queue& queue, const Call& call, Packing packing,
                                   const RouteOptions& options, const Glu& glu);

// ---- ../hopper/packed: sm_90, results' width a multiple of 8, rows in the experts' order ----
cudaError_t HopperPackedGemm(const Queue& queue, const Call& call, Packing packing);
cudaError_t HopperPackedSwiglu(const Queue& queue, const Call& call, Packing packing,
                               const Glu& glu);

}  // namespace moe::cuda
