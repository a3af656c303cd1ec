// scaled_routed_experts for so few tokens that all that counts is reading each weight once, at full
// speed. A block serves one token, and quantises that token's operand for itself.

#include <algorithm>

#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/fp8/scaled_stream.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/router.cuh"

namespace moe::cuda {
namespace {

constexpr int kStreamWarps = 8;
constexpr int kStreamThreads = kStreamWarps * kWarp;
// The first kernel has two blocks on a multiprocessor, and the second one with more in flight.
constexpr int kExpandBlocks = 2;
constexpr int kContractBatches = 3;
constexpr int kPrefetchBytes = 8192;  // A warp.

// [experts, rows, depth], with a depth of whole vectors.
struct ScaledWeights {
  static ScaledWeights Of(const Tensor& codes, const Tensor& scales) {
    return {.codes = codes.as<uint4>(),
            .scales = scales.as<float>(),
            .rows = static_cast<int>(codes.dims[1]),
            .vectors = static_cast<int>(codes.dims[2] / kVectorCodes),
            .blocks = static_cast<int>(scales.dims[2]),
            .expert_scales = static_cast<int>(scales.columns())};
  }

  __device__ int depth() const { return vectors * kVectorCodes; }
  __device__ WeightRow Row(int expert, uint32_t row) const {
    return {codes + int64_t{expert * rows + static_cast<int>(row)} * vectors,
            scales + expert * expert_scales + row / kScaleBlock * blocks};
  }

  // It is the Layout of one row too.
  __device__ bool Has(int vector) const { return vector < vectors; }
  __device__ int CodesAt(int vector) const { return vector; }
  __device__ int ScaleAt(int block) const { return min(block, blocks - 1); }

  const uint4* codes;
  const float* scales;
  int rows;
  int vectors, blocks;  // Of a row.
  int expert_scales;
};

// The Layout of the same row of several experts, laid end to end. Indices start at the row of
// expert 0.
struct JoinedRows {
  static constexpr int kMaxBlocks = RoundUp(kMaxStreamingBlocks, kContractBatches* kBatchBlocks);

  struct Block {
    int64_t codes;
    int scale;
    int vectors;
  };

  __device__ bool Has(uint32_t vector) const {
    return static_cast<int>(vector % kVectorsABlock) < blocks[vector / kVectorsABlock].vectors;
  }
  __device__ int64_t CodesAt(uint32_t vector) const {
    return blocks[vector / kVectorsABlock].codes + vector % kVectorsABlock;
  }
  __device__ int ScaleAt(int block) const { return blocks[block].scale; }

  alignas(16) Block blocks[kMaxBlocks];
};

struct ScaledExperts {
  Router router;
  const bf16* x;
  ScaledWeights w_in, w_out;
  bf16* hidden;  // [tokens, top_k, width]
  bf16* y;
  Rows tokens;
};

// A warp's place among those of its token. Neighbouring blocks take the same rows for different
// tokens, so an expert that two tokens share comes from L2 the second time.
struct TokenShare {
  __device__ explicit TokenShare(int tokens)
      : token(blockIdx.x % tokens),
        first(blockIdx.x / tokens * kStreamWarps + WarpIndex()),
        stride(CeilDiv(gridDim.x - token, tokens) * kStreamWarps) {}

  int token, first, stride;
};

// `blocks` is that of the kernel's SharedRow. The bounds leave room for the router's product.
template <int kEach>
__global__ void __launch_bounds__(kStreamThreads, kEach < 32 ? kExpandBlocks + 1 : kExpandBlocks)
    ScaledExpandKernel(ScaledExperts e, int blocks) {
  __shared__ int ids[kMaxTopK];
  const int tokens = e.tokens.Live();
  const TokenShare share(max(tokens, 1));
  const int top_k = e.router.options.top_k;
  const int width = e.w_out.depth();
  const SharedRow x(blocks);
  AwaitPreviousKernel();
  if (tokens == 0) return;

  if (WarpIndex() == 0) {
    const Choice choice = e.router.Choose<kEach>(share.token);
    ids[LaneIndex()] = choice.id;
    if (share.first == 0) e.router.Publish(share.token, choice);
  } else {
    x.Fill<1>(e.x + share.token * e.w_in.depth(), 1, e.w_in.depth(), threadIdx.x - kWarp,
              kStreamThreads - kWarp, [](int) { return 1.0F; });
  }
  __syncthreads();

  for (uint32_t item = share.first; item < top_k * width; item += share.stride) {
    const int slot = item % top_k, unit = item / top_k;
    const float2 sums =
        StreamTwoRows(e.w_in.Row(ids[slot], unit), e.w_in.Row(ids[slot], width + unit), e.w_in, x);
    const float gate = Run<bf16, 1>::Round(sums.x), up = Run<bf16, 1>::Round(sums.y);
    if (LaneIndex() == 0) {
      e.hidden[(share.token * top_k + slot) * width + unit] = gate * Sigmoid(gate) * up;
    }
  }

  // Memory stays busy across the end of the kernel with what the next one reads first.
  const int bytes = min(width, kPrefetchBytes - LaneIndex() * width);
  if (share.first < e.w_out.rows && LaneIndex() < top_k && bytes > 0) {
    const WeightRow row = e.w_out.Row(ids[LaneIndex()], share.first);
    PrefetchToL2(row.codes, bytes);
    if (share.first % kScaleBlock == 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(row.scales));
  }
}

// A token's result is one dot product over the rows of all its experts, laid end to end. A warp
// takes two rows at a time.
template <int kEach>
__global__ void __launch_bounds__(kStreamThreads, 1)
    ScaledContractKernel(ScaledExperts e, int blocks) {
  __shared__ JoinedRows joined;
  const ScaledWeights& w = e.w_out;
  const int tokens = e.tokens.Live();
  const TokenShare share(max(tokens, 1));
  const int top_k = e.router.options.top_k;
  const int first_pair = share.token * top_k;
  const SharedRow hidden(blocks);
  if (tokens == 0) return AwaitPreviousKernel();

  // The first kernel has waited for the router's operands and does not write them, so routing again
  // lets the first weights be fetched before it has ended. The fence drops what L1 holds of them.
  __threadfence();
  const int own_id = e.router.Choose<kEach>(share.token).id;
  for (int i = threadIdx.x; i - LaneIndex() < blocks; i += kStreamThreads) {
    const int slot = i / w.blocks, block = i % w.blocks;
    const int expert = __shfl_sync(kAllLanes, own_id, slot);
    if (i >= blocks) continue;
    joined.blocks[i] = {int64_t{expert * w.rows} * w.vectors + block * kVectorsABlock,
                        expert * w.expert_scales + block,
                        slot < top_k ? w.vectors - block * kVectorsABlock : 0};
  }
  __syncthreads();

  WeightBatch batches[kContractBatches];
  int row = 2 * share.first, first = 0;
  const auto fetch = [&] {
#pragma unroll
    for (int i = 0; i < kContractBatches; ++i) {
      batches[i].Fetch(w.Row(0, row), w.Row(0, row + 1), joined, first + i * kBatchBlocks);
    }
  };
  if (row < w.rows) fetch();

  AwaitPreviousKernel();
  hidden.Fill<2>(e.hidden + first_pair * w.depth(), top_k, w.depth(), threadIdx.x, kStreamThreads,
                 [&](int slot) { return e.router.weights[first_pair + slot]; });
  __syncthreads();

  for (float2 sums{}; row < w.rows;) {
#pragma unroll
    for (int i = 0; i < kContractBatches; ++i) {
      batches[i].Multiply(hidden, first + i * kBatchBlocks, sums);
    }
    first += kContractBatches * kBatchBlocks;
    if (first == blocks) {
      const uint32_t pair = PackBf16(WarpReduce<Sum>(sums.x), WarpReduce<Sum>(sums.y));
      if (LaneIndex() == 0) *reinterpret_cast<uint32_t*>(e.y + share.token * w.rows + row) = pair;
      sums = {};
      first = 0;
      row += 2 * share.stride;
    }
    if (row < w.rows) fetch();
  }
}

}  // namespace

cudaError_t ScaledStreamingExperts(const Queue& queue, const Call& call,
                                   const RouteOptions& options) {
  const auto& in = call.inputs;
  const int64_t tokens = in[0].dims[0];
  const ScaledExperts e{.router = Router::Of(call, 3, options),
                        .x = in[0].as<bf16>(),
                        .w_in = ScaledWeights::Of(in[1], in[7]),
                        .w_out = ScaledWeights::Of(in[2], in[8]),
                        .hidden = static_cast<bf16*>(call.workspace),
                        .y = call.outputs[2].as<bf16>(),
                        .tokens = in[0].rows()};
  // A token has `items` for its warps.
  const auto launch = [&](auto kernel, int items, int blocks_a_multiprocessor, int row_blocks) {
    const int64_t most = blocks_a_multiprocessor * queue.multiprocessors();
    const dim3 grid(std::min(tokens * CeilDiv(items, kStreamWarps), std::max(tokens, most)));
    return Launch(kernel, queue, {grid, kStreamThreads, row_blocks * SharedRow::kBytesABlock}, e,
                  row_blocks);
  };
  const auto expand =
      e.router.WithExpertsALane([](auto each) { return ScaledExpandKernel<each()>; });
  if (const cudaError_t error = launch(expand, options.top_k * e.w_in.rows / 2, kExpandBlocks,
                                       RoundUp(e.w_in.blocks, kBatchBlocks))) {
    return error;
  }
  const auto contract =
      e.router.WithExpertsALane([](auto each) { return ScaledContractKernel<each()>; });
  return launch(contract, e.w_out.rows / 2, 1,
                RoundUp(options.top_k * e.w_out.blocks, kContractBatches * kBatchBlocks));
}

}  // namespace moe::cuda
