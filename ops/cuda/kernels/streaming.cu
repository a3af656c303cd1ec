// Products for so few tokens that all that counts is reading each weight once, at full speed. A
// warp takes a row of weights at a time. Half of each multiprocessor is left to the next kernel,
// which starts early and has its first rows fetched while this one ends.

#include <algorithm>

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/router.cuh"

namespace moe::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kBlocksAMultiprocessor = 2;
constexpr int kLoadsInFlight = 8;      // Of 16 bytes, in each lane.
constexpr int kPrefetchVectors = 256;  // A warp.

Shape ShapeFor(const Queue& queue, int64_t items) {
  return {dim3(std::min<int64_t>(CeilDiv(items, kWarps),
                                 kBlocksAMultiprocessor * queue.multiprocessors())),
          kThreads};
}

__device__ int FirstItem() { return blockIdx.x * kWarps + WarpIndex(); }
__device__ int ItemStride() { return gridDim.x * kWarps; }

// The dot products of one run of weights, `vectors` long and addressed by weight_at(i), with the
// first `rows` of kRows consecutive rows of `x`.
template <int kRows, typename WeightAt>
__device__ __forceinline__ Floats<kRows> StreamDot(WeightAt weight_at, const uint4* x, int vectors,
                                                   int rows = kRows) {
  Floats<kRows> sums{};
  for (int batch = 0; batch < vectors; batch += kLoadsInFlight * kWarp) {
    const int first = batch + LaneIndex();
    uint4 weights[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      weights[i] = __ldcs(weight_at(min(first + i * kWarp, vectors - 1)));
    }
    __syncwarp();  // Keeps the compiler from using one load before it has issued the rest.
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int index = first + i * kWarp;
      const Floats<kVector> weight = Unpack(weights[i]);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint4 bits = index < vectors && row < rows ? x[row * vectors + index] : uint4{};
        sums.at[row] = Dot(weight, Unpack(bits), sums.at[row]);
      }
    }
  }
  return Map([](float sum) { return WarpReduce<Sum>(sum); }, sums);
}

struct Contiguous {
  const uint4* row;
  __device__ const uint4* operator()(int index) const { return row + index; }
};

struct LinearArguments {
  const uint4* x;
  const uint4* weight;
  const float* bias;
  void* y;
  Rows rows;
  int outputs;
  int vectors;
  float scale;
  bool f32_output;
};

template <int kRows>
__global__ void __launch_bounds__(kThreads, kRows == 1 ? 4 : 2) LinearKernel(LinearArguments a) {
  const auto row_of = [&](int output) { return a.weight + int64_t{output} * a.vectors; };
  if (LaneIndex() == 0 && FirstItem() < a.outputs) {
    // With few outputs one fetch can cover them all.
    const int budget = kPrefetchVectors * max(1, 2048 / a.outputs);
    PrefetchToL2(row_of(FirstItem()), min(a.vectors, budget) * sizeof(uint4));
  }
  const int rows = a.rows.Live();
  AwaitPreviousKernel();
  for (int output = FirstItem(); output < a.outputs; output += ItemStride()) {
    const Floats<kRows> sums = StreamDot<kRows>(Contiguous{row_of(output)}, a.x, a.vectors, rows);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (LaneIndex() != row || row >= rows) continue;
      const float value = a.scale * sums.at[row] + (a.bias != nullptr ? a.bias[output] : 0);
      const int64_t index = int64_t{row} * a.outputs + output;
      if (a.f32_output) {
        static_cast<float*>(a.y)[index] = value;
      } else {
        static_cast<bf16*>(a.y)[index] = value;
      }
    }
  }
}

// A pair is one (token, slot). In both kernels neighbouring warps take the same row for different
// tokens, so an expert that two tokens share comes from L2 the second time.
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
  uint64_t reciprocal;   // 2^32 over the vectors of a row of w_out, rounded up.
  const float* in_bias;  // Either may be null.
  const float* out_bias;
  Glu glu;

  __device__ const uint4* OutRow(int expert, int output) const {
    return w_out + (int64_t{expert} * hidden + output) * (width / kVector);
  }
};

constexpr int kMaxPairs = kMaxStreamingTokens * kMaxTopK;

template <int kEach>
__global__ void __launch_bounds__(kThreads, kEach < 32 ? 4 : 2) RouteAndExpandKernel(Experts e) {
  static_assert(kMaxStreamingTokens <= kWarps, "a warp routes a token");
  __shared__ int ids[kMaxPairs];
  __shared__ float weights[kMaxPairs];
  const int tokens = e.tokens.Live();
  const int top_k = e.router.options.top_k;
  AwaitPreviousKernel();

  // Every block routes for itself, which is quicker than a launch that does it once.
  if (const int token = WarpIndex(); token < tokens) {
    const Choice choice = e.router.Choose<kEach>(token);
    if (LaneIndex() < top_k) {
      ids[token * top_k + LaneIndex()] = choice.id;
      weights[token * top_k + LaneIndex()] = choice.weight;
    }
    if (blockIdx.x == 0) e.router.Publish(token, choice);
  }
  __syncthreads();

  const int pairs = tokens * top_k;
  const int vectors = e.hidden / kVector;
  for (int item = FirstItem(); item < pairs * e.width; item += ItemStride()) {
    const int pair = item % pairs;
    const int unit = item / pairs;
    const uint4* x = e.x + pair / top_k * vectors;
    const auto product = [&](int output) {
      const int64_t row = int64_t{ids[pair]} * 2 * e.width + output;
      const float bias = e.in_bias != nullptr ? e.in_bias[row] : 0;
      return StreamDot<1>(Contiguous{e.w_in + row * vectors}, x, vectors).at[0] + bias;
    };
    const float gate = e.glu.Gate(product(unit));
    const float up = e.glu.Up(product(e.width + unit));
    if (LaneIndex() == 0)
      e.activations[pair * e.width + unit] = weights[pair] * FastSwiglu(gate, up);
  }

  // Memory stays busy across the end of the kernel with what this warp reads first in the next.
  const int row_vectors = e.width / kVector;
  const int length = min(row_vectors, kPrefetchVectors - LaneIndex() * row_vectors);
  if (FirstItem() < tokens * e.hidden && LaneIndex() < top_k && length > 0) {
    const int expert = ids[FirstItem() % tokens * top_k + LaneIndex()];
    PrefetchToL2(e.OutRow(expert, FirstItem() / tokens), length * sizeof(uint4));
  }
}

// A token's result is one dot product over the rows of all its experts, laid end to end.
__global__ void __launch_bounds__(kThreads, 4) ContractKernel(Experts e) {
  static_assert(kMaxPairs <= kThreads, "a thread fetches an id");
  __shared__ int ids[kMaxPairs];
  const int tokens = e.tokens.Live();
  const int top_k = e.router.options.top_k;
  AwaitPreviousKernel();
  if (threadIdx.x < tokens * top_k) ids[threadIdx.x] = e.router.ids[threadIdx.x];
  __syncthreads();

  const int row_vectors = e.width / kVector;
  const int vectors = top_k * row_vectors;
  for (int item = FirstItem(); item < tokens * e.hidden; item += ItemStride()) {
    const int token = item % tokens;
    const int output = item / tokens;
    const auto weight_at = [&](int index) {
      const int slot = static_cast<uint32_t>(index) * e.reciprocal >> 32;
      return e.OutRow(ids[token * top_k + slot], output) + (index - slot * row_vectors);
    };
    const uint4* activations = reinterpret_cast<const uint4*>(e.activations) + token * vectors;
    float bias = 0;  // Of one slot in each lane.
    if (e.out_bias != nullptr && LaneIndex() < top_k) {
      const int pair = token * top_k + LaneIndex();
      bias = e.router.weights[pair] * e.out_bias[int64_t{ids[pair]} * e.hidden + output];
    }
    float sum = StreamDot<1>(weight_at, activations, vectors).at[0];
    if (e.out_bias != nullptr) sum += WarpReduce<Sum>(bias);
    if (LaneIndex() == 0) e.y[token * e.hidden + output] = sum;
  }
}

}  // namespace

cudaError_t StreamingLinear(const Queue& queue, const Call& call, float scale) {
  const auto& in = call.inputs;
  const Tensor& y = call.outputs[0];
  const LinearArguments arguments{.x = in[0].as<uint4>(),
                                  .weight = in[1].as<uint4>(),
                                  .bias = in[2].as<float>(),
                                  .y = y.data,
                                  .rows = y.rows(),
                                  .outputs = static_cast<int>(y.dims[1]),
                                  .vectors = static_cast<int>(in[0].dims[1] / kVector),
                                  .scale = scale,
                                  .f32_output = y.dtype == DType::kF32};
  const int64_t rows = y.dims[0];
  const auto kernel = rows <= 1   ? LinearKernel<1>
                      : rows == 2 ? LinearKernel<2>
                                  : LinearKernel<kMaxStreamingLinearRows>;
  return Launch(kernel, queue, ShapeFor(queue, arguments.outputs), arguments);
}

cudaError_t StreamingExperts(const Queue& queue, const Call& call, const RouteOptions& options,
                             const Glu& glu) {
  const auto& in = call.inputs;
  const int64_t tokens = in[0].dims[0];
  const int width = in[2].dims[2];
  const Experts experts{.router = Router::Of(call, 3, options),
                        .x = in[0].as<uint4>(),
                        .w_in = in[1].as<uint4>(),
                        .w_out = in[2].as<uint4>(),
                        .activations = static_cast<bf16*>(call.workspace),
                        .y = call.outputs[2].as<bf16>(),
                        .tokens = in[0].rows(),
                        .hidden = static_cast<int>(in[0].dims[1]),
                        .width = width,
                        .reciprocal = CeilDiv(uint64_t{1} << 32, width / kVector),
                        .in_bias = in[7].as<float>(),
                        .out_bias = in[8].as<float>(),
                        .glu = glu};
  const Shape expand = ShapeFor(queue, tokens * options.top_k * width);
  const auto kernel =
      experts.router.WithExpertsALane([](auto each) { return RouteAndExpandKernel<each()>; });
  if (const cudaError_t error = Launch(kernel, queue, expand, experts)) return error;
  return Launch(ContractKernel, queue, ShapeFor(queue, tokens * experts.hidden), experts);
}

}  // namespace moe::cuda
