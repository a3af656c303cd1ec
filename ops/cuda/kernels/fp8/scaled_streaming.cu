// scaled_routed_experts for so few tokens that all that counts is reading each weight once, at full
// speed. A block serves one token, and quantises that token's operand for itself. Each kernel takes
// half of a multiprocessor, so the second waits there while the first runs.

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

struct ScaledExperts {
  Router router;
  const bf16* x;
  ScaledWeights w_in, w_out;
  bf16* hidden;  // [tokens, top_k, width]
  bf16* y;
  Rows tokens;
  uint32_t reciprocal;  // 2^20 over the blocks of a row of w_out, rounded up.
};

constexpr int kReciprocalBits = 20;
static_assert(kMaxStreamingBlocks * kMaxStreamingBlocks < 1 << kReciprocalBits, "it is exact");

// A warp's place among those of its token. Neighbouring blocks take the same rows for different
// tokens, so an expert that two tokens share comes from L2 the second time.
struct TokenShare {
  __device__ explicit TokenShare(int tokens)
      : token(blockIdx.x % tokens),
        first(blockIdx.x / tokens * kStreamWarps + WarpIndex()),
        stride(CeilDiv(gridDim.x - token, tokens) * kStreamWarps) {}

  int token, first, stride;
};

template <int kEach>
__global__ void __launch_bounds__(kStreamThreads, kEach < 32 ? 2 * kExpandBlocks : kExpandBlocks)
    ScaledExpandKernel(ScaledExperts e) {
  __shared__ int ids[kMaxTopK];
  const int tokens = e.tokens.Live();
  const TokenShare share(max(tokens, 1));
  const int top_k = e.router.options.top_k;
  const int width = e.w_out.depth;
  const SharedRow x(e.w_in.blocks());
  AwaitPreviousKernel();
  if (tokens == 0) return;

  if (WarpIndex() == 0) {
    const Choice choice = e.router.Choose<kEach>(share.token);
    ids[LaneIndex()] = choice.id;
    if (share.first == 0) e.router.Publish(share.token, choice);
  } else {
    x.Fill(e.x + share.token * e.w_in.depth, e.w_in.depth, threadIdx.x - kWarp,
           kStreamThreads - kWarp, [](int) { return 1.0F; });
  }
  __syncthreads();

  for (int item = share.first; item < top_k * width; item += share.stride) {
    const int slot = item % top_k, unit = item / top_k;
    const int expert = ids[slot];
    const float2 sums = StreamTwoRows<1>(e.w_in, {unit, width + unit}, x,
                                         [&](int block) { return WeightBlock{expert, block}; });
    const float gate = Run<bf16, 1>::Round(sums.x), up = Run<bf16, 1>::Round(sums.y);
    if (LaneIndex() == 0) {
      e.hidden[(share.token * top_k + slot) * width + unit] = gate * Sigmoid(gate) * up;
    }
  }

  // Memory stays busy across the end of the kernel with what the next one reads first.
  const int bytes = min(width, kPrefetchBytes - LaneIndex() * width);
  if (share.first < e.w_out.rows && LaneIndex() < top_k && bytes > 0) {
    PrefetchToL2(e.w_out.Row(ids[LaneIndex()], share.first), bytes);
    if (share.first % kScaleBlock == 0) {
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(e.w_out.ScalesOf(ids[LaneIndex()], share.first)));
    }
  }
}

// A token's result is one dot product over the rows of all its experts, laid end to end.
__global__ void __launch_bounds__(kStreamThreads, 2) ScaledContractKernel(ScaledExperts e) {
  __shared__ int ids[kMaxTopK];
  const int tokens = e.tokens.Live();
  const TokenShare share(max(tokens, 1));
  const int top_k = e.router.options.top_k;
  const int first_pair = share.token * top_k;
  const int blocks = e.w_out.blocks();
  const SharedRow hidden(top_k * blocks);
  AwaitPreviousKernel();
  if (tokens == 0) return;

  const int id = e.router.ids[first_pair + min(LaneIndex(), top_k - 1)];
  hidden.Fill(e.hidden + first_pair * e.w_out.depth, e.w_out.depth, threadIdx.x, kStreamThreads,
              [&](int slot) { return e.router.weights[first_pair + slot]; });
  if (WarpIndex() == 0) ids[LaneIndex()] = id;
  __syncthreads();

  const auto locate = [&](int block) {
    const int slot = block * e.reciprocal >> kReciprocalBits;
    return WeightBlock{ids[slot], block - slot * blocks};
  };
  for (int row = 2 * share.first; row < e.w_out.rows; row += 2 * share.stride) {
    const float2 sums = StreamTwoRows<kContractBatches>(e.w_out, {row, row + 1}, hidden, locate);
    if (LaneIndex() == 0) {
      *reinterpret_cast<uint32_t*>(e.y + share.token * e.w_out.rows + row) =
          PackBf16(sums.x, sums.y);
    }
  }
}

ScaledWeights ScaledWeightsOf(const Tensor& codes, const Tensor& scales) {
  return {codes.as<uint8_t>(), scales.as<float>(), static_cast<int>(codes.dims[1]),
          static_cast<int>(codes.dims[2])};
}

}  // namespace

cudaError_t ScaledStreamingExperts(const Queue& queue, const Call& call,
                                   const RouteOptions& options) {
  const auto& in = call.inputs;
  const int64_t tokens = in[0].dims[0], hidden = in[0].dims[1], width = in[2].dims[2];
  const ScaledExperts experts{
      .router = Router::Of(call, 3, options),
      .x = in[0].as<bf16>(),
      .w_in = ScaledWeightsOf(in[1], in[7]),
      .w_out = ScaledWeightsOf(in[2], in[8]),
      .hidden = static_cast<bf16*>(call.workspace),
      .y = call.outputs[2].as<bf16>(),
      .tokens = in[0].rows(),
      .reciprocal = static_cast<uint32_t>(CeilDiv(1 << kReciprocalBits, ScaleBlocks(width)))};
  // A token has `items` for its warps, and `blocks` in its SharedRow.
  const auto shape = [&](int64_t items, int blocks_a_multiprocessor, int64_t blocks) {
    const int64_t most =
        std::max<int64_t>(tokens, blocks_a_multiprocessor * queue.multiprocessors());
    return Shape{dim3(std::min(tokens * CeilDiv(items, kStreamWarps), most)), kStreamThreads,
                 static_cast<int>(blocks * SharedRow::kBytesABlock)};
  };
  const auto expand =
      experts.router.WithExpertsALane([](auto each) { return ScaledExpandKernel<each()>; });
  if (const cudaError_t error =
          Launch(expand, queue, shape(options.top_k * width, kExpandBlocks, ScaleBlocks(hidden)),
                 experts)) {
    return error;
  }
  return Launch(ScaledContractKernel, queue,
                shape(hidden / 2, 1, options.top_k * ScaleBlocks(width)), experts);
}

}  // namespace moe::cuda
