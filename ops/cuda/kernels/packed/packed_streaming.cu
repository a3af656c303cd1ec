// packed_routed_experts for so few tokens that all that counts is reading each weight once. A block
// serves one token, and a warp takes two rows of weights at a time. Nothing is prefetched: the
// warps keep memory busy as it is, and asking early only delays what they wait for.

#include <algorithm>

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/packed/codes.cuh"
#include "ops/cuda/kernels/packed/launchers.h"
#include "ops/cuda/kernels/router.cuh"

namespace moe::cuda {
namespace {

// A block takes more than half of a multiprocessor's registers. If two fitted, a kernel that starts
// early would double up on the first to come free, and then take twice as long.
constexpr int kTokenWarps = 24;
constexpr int kTokenThreads = kTokenWarps * kWarp;
constexpr int kBatchLoads = 3;  // From each of the two rows, in each lane.

struct PackedExperts {
  Router router;
  const uint4* x;
  PackedWeights w_in, w_out;
  bf16* activations;  // [tokens, top_k, width], each already times its mixing weight.
  bf16* y;
  Rows tokens;
  uint64_t reciprocal;  // 2^32 over the vectors of a row of w_out, rounded up.
  Glu glu;
};

// A block's place among those of its token. Items are dealt to the blocks in turn, so that every
// multiprocessor has as many.
struct BlockShare {
  __device__ explicit BlockShare(int tokens)
      : token(blockIdx.x % tokens),
        index(blockIdx.x / tokens),
        blocks(CeilDiv(gridDim.x - token, tokens)) {}

  // The block's n-th item.
  __device__ int Item(int n) const { return n * blocks + index; }

  int token, index, blocks;
};

// The elements that meet `vectors` vectors of codes, in dynamic shared memory, filled up with zeros
// to a whole vector for each lane.
template <Packing kPacking>
class SharedOperand {
 public:
  using Codes = CodeVector<kPacking>;

  // The spare vector rules out exactly 48 KiB: Launch would not raise the limit for that, although
  // the static arrays come on top.
  static int Bytes(int vectors) {
    return (RoundUp(vectors, kWarp) * Codes::kParts + 1) * sizeof(uint4);
  }

  __device__ explicit SharedOperand(int vectors) : vectors_(vectors) {}

  // By `threads` threads, of which this is number `thread`. The order is WidenInterleaved's.
  __device__ void Fill(const uint4* elements, int thread, int threads) const {
#pragma unroll 2
    for (int i = thread; i < loads() * kWarp * Codes::kParts; i += threads) {
      const uint4 v = i < vectors_ * Codes::kParts ? elements[i] : uint4{};
      SharedVector<Codes::kParts>(0, i) = {
          __byte_perm(v.x, v.z, 0x5410), __byte_perm(v.x, v.z, 0x7632),
          __byte_perm(v.y, v.w, 0x5410), __byte_perm(v.y, v.w, 0x7632)};
    }
  }

  // Each takes a vector of codes for each lane.
  __device__ int loads() const { return CeilDiv(vectors_, kWarp); }

  // The products with two rows of weights over the loads from `first` up to `end`, for every lane.
  // place_of(vector) is where a vector of the upper row lies. The lower row is `apart` further on.
  template <typename PlaceOf>
  __device__ __forceinline__ float2 Times(const PackedWeights& weights, PlaceOf place_of,
                                          uint32_t apart, int first, int end) const {
    float sums[4] = {};
    for (int batch = first; batch < end; batch += kBatchLoads) {
      Codes upper[kBatchLoads], lower[kBatchLoads];
#pragma unroll
      for (int i = 0; i < kBatchLoads; ++i) {
        const uint32_t place = place_of(min((batch + i) * kWarp + LaneIndex(), vectors_ - 1));
        upper[i].Fetch(weights, place);
        lower[i].Fetch(weights, place + apart);
      }
      __syncwarp();  // Keeps the compiler from using one load before it has issued the rest.
#pragma unroll
      for (int i = 0; i < kBatchLoads; ++i) {
        if (i > 0 && batch + i >= end) break;
#pragma unroll
        for (int part = 0; part < Codes::kParts; ++part) {
          MultiplyParts(sums, upper[i].WidenInterleaved(part), lower[i].WidenInterleaved(part),
                        SharedVector<Codes::kParts>(batch + i, LaneIndex() * Codes::kParts + part));
        }
      }
    }
    // Each quad has brought its own stretch of the rows, whose sums are on the diagonal.
    const auto diagonal = [&](float even, float odd) {
      const int column = SumRow(0) - SumColumn(0);
      return Codes::kShrunkBy * WarpReduce<Sum>(column == 0 ? even : column == 1 ? odd : 0);
    };
    return {diagonal(sums[0], sums[1]), diagonal(sums[2], sums[3])};
  }

 private:
  int vectors_;
};

// The first product and the GLU of the warp's next 32 items, from the block's item `first` on. An
// item is one unit of one of the token's experts, and each lane prepares and finishes one.
template <Packing kPacking>
__device__ __forceinline__ void Expand(const PackedExperts& e, const BlockShare& share, int first,
                                       const int* ids, const float* mixing) {
  const PackedWeights& w = e.w_in;
  const uint32_t width = w.rows / 2, count = e.router.options.top_k * width;
  const uint32_t apart = width * w.vectors;
  const uint32_t item = share.Item(first + LaneIndex() * kTokenWarps);
  const int turns = __popc(__ballot_sync(kAllLanes, item < count));
  const int slot = item < count ? item / width : 0, unit = item % width;
  const uint32_t gate = w.Start(ids[slot], unit);
  const SharedOperand<kPacking> x(w.vectors);
  float2 own = {w.Bias(ids[slot], unit), w.Bias(ids[slot], width + unit)};
  for (int turn = 0; turn < turns; ++turn) {
    const uint32_t start = __shfl_sync(kAllLanes, gate, turn);
    const float2 sums = x.Times(w, [&](int vector) { return start + vector; }, apart, 0, x.loads());
    if (LaneIndex() == turn) own = {own.x + sums.x, own.y + sums.y};
  }
  if (item >= count) return;
  e.activations[share.token * count + item] =
      mixing[slot] * FastSwiglu(e.glu.Gate(own.x), e.glu.Up(own.y));
}

// Every block routes for itself, which is quicker than a launch that does it once.
template <int kEach>
__global__ void __launch_bounds__(kTokenThreads, 1)
    PackedExpandKernel(PackedExperts e, Packing packing) {
  __shared__ int ids[kMaxTopK];
  __shared__ float mixing[kMaxTopK];
  const int tokens = e.tokens.Live();
  const BlockShare share(max(tokens, 1));
  AwaitPreviousKernel();
  if (tokens == 0) return;

  if (WarpIndex() == 0) {
    const Choice choice = e.router.Choose<kEach>(share.token);
    ids[LaneIndex()] = choice.id;
    mixing[LaneIndex()] = choice.weight;
    if (share.index == 0) e.router.Publish(share.token, choice);
  }
  WithPacking(packing, [&](auto constant) {
    if (WarpIndex() > 0) {
      SharedOperand<constant()>(e.w_in.vectors)
          .Fill(e.x + share.token * e.w_out.rows / kVector, threadIdx.x - kWarp,
                kTokenThreads - kWarp);
    }
    __syncthreads();
    const int count = e.router.options.top_k * e.w_in.rows / 2;
    for (int first = Uniform(WarpIndex()); share.Item(first) < count; first += kTokenThreads) {
      Expand<constant()>(e, share, first, ids, mixing);
    }
  });
}

// A token's result is one dot product over the rows of all its experts, laid end to end. An item is
// two neighbouring results, for which two warps each take half of the sum.
template <Packing kPacking>
__global__ void __launch_bounds__(kTokenThreads, 1) PackedContractKernel(PackedExperts e) {
  __shared__ int ids[kMaxTopK];
  __shared__ float2 second_halves[2][kTokenWarps / 2];
  const PackedWeights& w = e.w_out;
  const int tokens = e.tokens.Live();
  const BlockShare share(max(tokens, 1));
  const int top_k = e.router.options.top_k;
  const int first_pair = share.token * top_k;
  const SharedOperand<kPacking> activations(top_k * w.vectors);
  AwaitPreviousKernel();
  if (tokens == 0) return;

  // Lane k also adds the bias of the token's k-th expert.
  const bool has_slot = LaneIndex() < top_k;
  const int id = has_slot ? e.router.ids[first_pair + LaneIndex()] : 0;
  const float mixing = has_slot ? e.router.weights[first_pair + LaneIndex()] : 0;
  activations.Fill(reinterpret_cast<const uint4*>(e.activations + first_pair * e.w_in.rows / 2),
                   threadIdx.x, kTokenThreads);
  if (WarpIndex() == 0) ids[LaneIndex()] = id;
  __syncthreads();

  const int team = Uniform(WarpIndex()) / 2;
  const bool leads = Uniform(WarpIndex()) % 2 == 0;
  const int middle = activations.loads() / 2;
  for (int round = 0;; ++round) {
    const int row = 2 * share.Item(round * kTokenWarps / 2 + team);
    if (row >= w.rows) break;
    const float2 bias = has_slot && leads ? float2{w.Bias(id, row), w.Bias(id, row + 1)} : float2{};
    const auto place_of = [&](uint32_t vector) {
      const int slot = vector * e.reciprocal >> 32;
      return w.Start(ids[slot], row) + vector - slot * w.vectors;
    };
    const float2 sums = activations.Times(w, place_of, w.vectors, leads ? 0 : middle,
                                          leads ? middle : activations.loads());
    float2& second = second_halves[round % 2][team];
    if (!leads && LaneIndex() == 0) second = sums;
    asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(2 * kWarp) : "memory");
    if (!leads) continue;
    const uint32_t pair = PackBf16(sums.x + second.x + WarpReduce<Sum>(mixing * bias.x),
                                   sums.y + second.y + WarpReduce<Sum>(mixing * bias.y));
    if (LaneIndex() == 0) *reinterpret_cast<uint32_t*>(e.y + share.token * w.rows + row) = pair;
  }
}

}  // namespace

cudaError_t StreamingPackedExperts(const Queue& queue, const Call& call, Packing packing,
                                   const RouteOptions& options, const Glu& glu) {
  const PackedWeights w_out = PackedWeights::Of(call, 2, 8, 10);
  const PackedExperts e{.router = Router::Of(call, 3, options),
                        .x = call.inputs[0].as<uint4>(),
                        .w_in = PackedWeights::Of(call, 1, 7, 9),
                        .w_out = w_out,
                        .activations = static_cast<bf16*>(call.workspace),
                        .y = call.outputs[2].as<bf16>(),
                        .tokens = call.inputs[0].rows(),
                        .reciprocal = CeilDiv(uint64_t{1} << 32, w_out.vectors),
                        .glu = glu};
  const int64_t tokens = call.inputs[0].dims[0];
  if (tokens == 0) return cudaSuccess;
  const dim3 grid(std::max<int64_t>(tokens, queue.multiprocessors()));
  const auto expand =
      e.router.WithExpertsALane([](auto each) { return PackedExpandKernel<each()>; });
  return WithPacking(packing, [&](auto constant) {
    const auto shape = [&](int vectors) {
      return Shape{grid, kTokenThreads, SharedOperand<constant()>::Bytes(vectors)};
    };
    if (const cudaError_t error = Launch(expand, queue, shape(e.w_in.vectors), e, packing))
      return error;
    return Launch(PackedContractKernel<constant()>, queue, shape(options.top_k * w_out.vectors), e);
  });
}

}  // namespace moe::cuda
