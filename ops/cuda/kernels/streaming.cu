// routed_experts for few tokens: routing with the first product, and the second with the sum.

#include "ops/cuda/kernels/streaming.cuh"

#include "ops/cuda/kernels/router.cuh"

namespace moe::cuda {
namespace streaming {
namespace {

// A pair is one (token, slot). In both products neighbouring blocks take the same rows for
// different tokens, so an expert that two tokens share comes from L2 the second time.
struct Experts {
  Router router;
  const uint4* x;
  const uint4* w_in;
  const uint4* w_out;
  bf16* activations;  // [pairs, width], each already times its mixing weight.
  bf16* y;
  Rows tokens;
  int hidden;
  int width;
  const float* in_bias;  // Either may be null.
  const float* out_bias;
  Glu glu;

  __device__ int top_k() const { return router.options.top_k; }
};

// Every block routes for itself, which is quicker than a launch that does it once. A warp takes a
// token.
struct Pairs {
  int ids[kMaxStreamingTokens * kMaxTopK];
  float weights[kMaxStreamingTokens * kMaxTopK];

  template <int kEach>
  __device__ __forceinline__ void Pick(const Experts& e, int tokens) {
#pragma unroll 1
    for (int token = WarpIndex(); token < tokens; token += blockDim.x / kWarp) {
      const int id = e.router.Pick<kEach>(token);
      if (LaneIndex() < e.top_k()) ids[token * e.top_k() + LaneIndex()] = id;
    }
    __syncthreads();
  }

  // The weights are there after the block's next barrier.
  template <int kEach>
  __device__ __forceinline__ void Weigh(const Experts& e, int tokens) {
#pragma unroll 1
    for (int token = WarpIndex(); token < tokens; token += blockDim.x / kWarp) {
      const int pair = token * e.top_k() + LaneIndex();
      const bool chosen = LaneIndex() < e.top_k();
      const Choice choice = e.router.Weigh<kEach>(token, chosen ? ids[pair] : 0);
      if (chosen) weights[pair] = choice.weight;
      if (blockIdx.x == 0) e.router.Publish(token, choice);
    }
  }
};

// An item is four hidden units of a pair: their gate rows, and then their up rows.
struct Expansion {
  static constexpr int kUnits = kItemRows / 2;

  const Experts& e;
  const Pairs& pairs;
  int count;  // Of the pairs.
  int vectors = e.hidden / kVector;

  __device__ int items() const { return count * (e.width / kUnits); }

  __device__ auto Weights(int item, int index) const {
    const uint4* gate = e.w_in + GateRow(item) * vectors + index;
    const uint4* up = gate + int64_t{e.width} * vectors;
    return [=, this](int row) { return (row < kUnits ? gate : up) + row % kUnits * vectors; };
  }

  __device__ uint4 Token(int item, int, int index) const {
    return e.x[item % count / e.top_k() * vectors + index];
  }

  __device__ void Store(int item, float gate) const {
    float up = __shfl_down_sync(kAllLanes, gate, kUnits);
    if (LaneIndex() >= kUnits) return;
    if (e.in_bias != nullptr) {
      gate += e.in_bias[GateRow(item) + LaneIndex()];
      up += e.in_bias[GateRow(item) + e.width + LaneIndex()];
    }
    const int pair = item % count;
    e.activations[pair * e.width + item / count * kUnits + LaneIndex()] =
        pairs.weights[pair] * FastSwiglu(e.glu.Gate(gate), e.glu.Up(up));
  }

  __device__ int64_t GateRow(int item) const {
    return int64_t{pairs.ids[item % count]} * 2 * e.width + item / count * kUnits;
  }
};

// An item is eight results of a token. Each is one dot product over the rows of all the token's
// experts, laid end to end.
struct Contraction {
  const Experts& e;
  const Pairs& pairs;
  int tokens;
  int row_vectors = e.width / kVector;
  int vectors = e.top_k() * row_vectors;

  __device__ int items() const { return tokens * (e.hidden / kItemRows); }

  __device__ auto Weights(int item, int index) const {
    const uint4* first =
        e.w_out + Row(item, index / row_vectors) * row_vectors + index % row_vectors;
    return [=, this](int row) { return first + row * row_vectors; };
  }

  __device__ uint4 Token(int item, int, int index) const {
    return reinterpret_cast<const uint4*>(e.activations)[item % tokens * vectors + index];
  }

  __device__ void Store(int item, float sum) const {
    if (LaneIndex() >= kItemRows) return;
    const int token = item % tokens;
    if (e.out_bias != nullptr) {
#pragma unroll 4
      for (int slot = 0; slot < e.top_k(); ++slot) {
        sum +=
            e.router.weights[token * e.top_k() + slot] * e.out_bias[Row(item, slot) + LaneIndex()];
      }
    }
    e.y[token * e.hidden + item / tokens * kItemRows + LaneIndex()] = sum;
  }

  // Fetches into L2 the rows of the experts in a block's first pass, unless they are so long that
  // the gap between two kernels counts for nothing. A thread takes an expert.
  __device__ void Prefetch() const {
    const int slot = threadIdx.x;
    if (blockIdx.x >= items() || row_vectors > kMaxThreads || slot >= e.top_k() ||
        slot * row_vectors >= kMaxThreads)
      return;
    PrefetchToL2(e.w_out + Row(blockIdx.x, slot) * row_vectors,
                 kItemRows * row_vectors * sizeof(uint4));
  }

  __device__ int64_t Row(int item, int slot) const {
    return int64_t{pairs.ids[item % tokens * e.top_k() + slot]} * e.hidden +
           item / tokens * kItemRows;
  }
};

template <int kEach>
__global__ void __launch_bounds__(kMaxThreads, kEach < 32 ? 4 : 2)
    RouteAndExpandKernel(const __grid_constant__ Experts e) {
  __shared__ Pairs pairs;
  const int tokens = e.tokens.Live();
  const Expansion work{e, pairs, tokens * e.top_k()};
  AwaitPreviousKernel();
  pairs.Pick<kEach>(e, tokens);
  // The other warps' first rows arrive meanwhile.
  pairs.Weigh<kEach>(e, tokens);
  Stream stream(work);
  stream.Start();
  stream.Finish();
  // Memory stays busy across the end of the kernel with what a block reads first in the next.
  Contraction{e, pairs, tokens}.Prefetch();
}

__global__ void __launch_bounds__(kMaxThreads, 4)
    ContractKernel(const __grid_constant__ Experts e) {
  __shared__ Pairs pairs;
  const int tokens = e.tokens.Live();
  const Contraction work{e, pairs, tokens};
  AwaitPreviousKernel();
  for (int i = threadIdx.x; i < tokens * e.top_k(); i += blockDim.x) pairs.ids[i] = e.router.ids[i];
  __syncthreads();
  Stream stream(work);
  stream.Start();
  stream.Finish();
}

}  // namespace
}  // namespace streaming

cudaError_t StreamingExperts(const Queue& queue, const Call& call, const RouteOptions& options,
                             const Glu& glu) {
  const auto& in = call.inputs;
  const int64_t tokens = in[0].dims[0];
  const streaming::Experts e{.router = Router::Of(call, 3, options),
                             .x = in[0].as<uint4>(),
                             .w_in = in[1].as<uint4>(),
                             .w_out = in[2].as<uint4>(),
                             .activations = static_cast<bf16*>(call.workspace),
                             .y = call.outputs[2].as<bf16>(),
                             .tokens = in[0].rows(),
                             .hidden = static_cast<int>(in[0].dims[1]),
                             .width = static_cast<int>(in[2].dims[2]),
                             .in_bias = in[7].as<float>(),
                             .out_bias = in[8].as<float>(),
                             .glu = glu};
  const int units = options.top_k * e.width;  // Of a token.
  const Shape expand =
      streaming::ShapeFor(queue, tokens * units / streaming::Expansion::kUnits, e.hidden / kVector);
  const Shape contract =
      streaming::ShapeFor(queue, tokens * e.hidden / streaming::kItemRows, units / kVector);
  const auto kernel =
      e.router.WithExpertsALane([](auto each) { return streaming::RouteAndExpandKernel<each()>; });
  if (const cudaError_t error = Launch(kernel, queue, expand, e)) return error;
  return Launch(streaming::ContractKernel, queue, contract, e);
}

}  // namespace moe::cuda
