#pragma once

// The kernels of the ops in ops/defs/latent/.

#include <algorithm>

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/latent/layout.h"

namespace moe::cuda {

// ---- portable.cu: any type and size ----
cudaError_t LatentCacheWrite(const Queue& queue, const Call& call);
cudaError_t LatentHeads(const Queue& queue, const Call& call, const LatentShape& shape);
cudaError_t LatentHeadsGrad(const Queue& queue, const Call& call, const LatentShape& shape);
cudaError_t PortableLatentAttention(const Queue& queue, const Call& call, float scale, int rank);

// ---- head_products.cu ----
// absorb_queries for a shape with a shared key, and expand_values for one without.
cudaError_t PortableHeadProducts(const Queue& queue, const Call& call, const LatentShape& shape);
// bf16, with all sizes multiples of 8.
cudaError_t MmaHeadProducts(const Queue& queue, const Call& call, const LatentShape& shape);

// ---- flash.cuh: bf16, at DeepSeek's sizes ----
inline constexpr int kFlashLatentRank = 512;
inline constexpr int kFlashLatentColumns = 576;
inline constexpr int kMaxLatentSplits = 64;
// The heads of consecutive rows that one block takes.
inline constexpr int kMmaLatentQueries = 32;
inline constexpr int kHopperLatentQueries = 64;

// No way of sharing the rows of `q` among `sequences` gives more tiles of `queries`.
inline int64_t MostLatentTiles(const Dims& q, int64_t sequences, int64_t queries) {
  const int64_t heads = q[1] / kFlashLatentColumns;
  return std::min(q[0] * CeilDiv(heads, queries), q[0] * heads / queries + sequences);
}

// `splits` blocks share the keys of each tile of queries. With more than one, the workspace holds
// kFlashLatentRank + 1 floats for each query and split.
cudaError_t MmaLatentAttention(const Queue& queue, const Call& call, float scale, int splits);
// Only on sm_90.
cudaError_t HopperLatentAttention(const Queue& queue, const Call& call, float scale, int splits);

}  // namespace moe::cuda
