#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/live_counts.h"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/live_counts.h"
#include "ops/defs/paging.h"

namespace moe::cuda {
namespace {

constexpr int kLocateThreads = 256;

struct RaggedBatch {
  Rows tokens;
  Rows count;  // Of the sequences.
  Rows table_entries;
  const int32_t* new_tokens;
  const int32_t* lengths;
  int32_t* positions;
  int32_t* table_starts;
  int32_t* sequences;
  int32_t* totals;
};

// Block s lays out sequence s, after adding up those before it. The block after the last sequence's
// gives the totals.
__global__ void LocateRowsKernel(RaggedBatch batch) {
  AwaitPreviousKernel();
  const int64_t count = batch.count.Live();
  const int64_t own = blockIdx.x;
  if (own > count) return;
  const int64_t tokens = batch.tokens.Live();
  const int64_t width = count > 0 ? batch.table_entries.Live() / count : 0;
  const auto wanted_by = [&](int64_t s) {
    return std::clamp<int64_t>(batch.new_tokens[s], 0, width * kPageTokens);
  };

  int64_t before = 0;
  for (int64_t s = threadIdx.x; s < own; s += blockDim.x) before += wanted_by(s);
  const int64_t first = min(BlockReduce<Sum>(before), tokens);
  if (own == count) {
    if (threadIdx.x > 0) return;
    int64_t used = 0;
    for (int64_t rows = 0; rows < first; ++used) rows += wanted_by(used);
    batch.totals[0] = first;
    batch.totals[1] = used;
    return;
  }

  const int64_t rows = min(wanted_by(own), tokens - first);
  const int64_t length = std::clamp<int64_t>(batch.lengths[own], rows, width * kPageTokens);
  for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
    batch.positions[first + row] = length - rows + row;
    batch.table_starts[first + row] = own * width;
  }
  if (threadIdx.x > 0) return;
  batch.sequences[2 * own] = rows > 0 ? first : 0;
  batch.sequences[2 * own + 1] = rows;
}

__global__ void LiveCountsKernel(KnownCounts known, int32_t* counts) {
  counts[threadIdx.x] = known.CountOf(static_cast<Symbol>(threadIdx.x));
  __threadfence();
}

}  // namespace

cudaError_t LocateRows(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const auto& out = call.outputs;
  const RaggedBatch batch{in[0].rows(),         in[1].rows(),         in[3].rows(),
                          in[1].as<int32_t>(),  in[2].as<int32_t>(),  out[0].as<int32_t>(),
                          out[1].as<int32_t>(), out[2].as<int32_t>(), out[3].as<int32_t>()};
  return Launch(LocateRowsKernel, queue, {dim3(in[1].dims[0] + 1), kLocateThreads}, batch);
}

// Kernels may read live counts before they await their predecessor, so this one overlaps with none.
cudaError_t LiveCounts(const Queue& queue, const Call& call) {
  LiveCountsKernel<<<1, kSymbolCount, 0, queue.stream>>>(KnownCounts(call),
                                                         call.outputs[0].as<int32_t>());
  return cudaGetLastError();
}

}  // namespace moe::cuda
