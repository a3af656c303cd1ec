// The optimisers, and what gathers the gradients for them. Each passes once over its operands,
// which it takes as flat arrays.

#include <algorithm>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/kernels/training_launchers.h"
#include "ops/defs/update.h"

namespace moe::cuda {
namespace {

constexpr int kFlatThreads = 256;
// The floats in 16 bytes, so that each access of a warp covers whole sectors.
constexpr int kQuad = 4;

template <typename T, int N>
struct alignas(N * sizeof(T)) Elements {
  T at[N];
};

template <int N, typename T>
__device__ __forceinline__ Elements<T, N>& ElementsAt(T* base, int64_t index) {
  return *reinterpret_cast<Elements<T, N>*>(base + index);
}

// Calls op.Apply<N>(index) for each run of N live elements.
template <typename Op>
__global__ void __launch_bounds__(kFlatThreads) FlatKernel(Op op, Rows rows, int64_t columns) {
  AwaitPreviousKernel();
  const int64_t count = rows.Live() * columns;
  const int64_t first = (int64_t{blockIdx.x} * kFlatThreads + threadIdx.x) * kQuad;
  if (first + kQuad <= count) return op.template Apply<kQuad>(first);
#pragma unroll 1
  for (int64_t i = first; i < count; ++i) op.template Apply<1>(i);
}

template <typename Op>
cudaError_t ForEachElement(const Queue& queue, const Tensor& over, const Op& op) {
  const dim3 grid(CeilDiv(over.dims.Count(), kFlatThreads * kQuad));
  return Launch(FlatKernel<Op>, queue, {grid, kFlatThreads}, op, over.rows(), over.columns());
}

struct AddIntoOp {
  float* sum;
  float* x;

  template <int N>
  __device__ void Apply(int64_t index) const {
    auto sums = ElementsAt<N>(sum, index);
    const auto terms = ElementsAt<N>(x, index);
#pragma unroll
    for (int i = 0; i < N; ++i) sums.at[i] += terms.at[i];
    ElementsAt<N>(sum, index) = sums;
  }
};

// A rule gives the new master weight and updates the moments. Every product is an explicit fmaf or
// __fmul_rn, so the compiler cannot round an element of a run otherwise than one of the tail.
struct AdamwRule {
  static constexpr int kMoments = 2;

  static __device__ float Step(const UpdateSettings& s, float p, float g, float& first,
                               float& second) {
    first = fmaf(s.first_share, g - first, first);
    second = fmaf(s.second_share, fmaf(g, g, -second), second);
    const float spread = __fdiv_rn(sqrtf(second), s.second_correction) + s.epsilon;
    const float decayed = __fmul_rn(p, fmaf(-s.rate, s.weight_decay, 1));
    return fmaf(-s.rate / s.first_correction, first / spread, decayed);
  }
};

template <bool kMomentum>
struct SgdRule {
  static constexpr int kMoments = kMomentum ? 1 : 0;

  static __device__ float Step(const UpdateSettings& s, float p, float g, float& first, float&) {
    const float direction = fmaf(s.weight_decay, p, g);
    first = kMomentum ? fmaf(s.momentum, first, direction) : direction;
    return fmaf(-s.rate, first, p);
  }
};

template <typename Rule, typename Weight>
struct UpdateOp {
  float* gradient;
  const float* squares;
  const UpdateSettings* settings;
  float* master;
  float* first;
  float* second;
  Weight* weights;
  bool decays;

  template <int N>
  __device__ void Apply(int64_t index) const {
    // All loads start before anything waits for one.
    const auto g = ElementsAt<N>(gradient, index);
    Elements<float, N> p = ElementsAt<N>(master, index), m{}, v{};
    if constexpr (Rule::kMoments > 0) m = ElementsAt<N>(first, index);
    if constexpr (Rule::kMoments > 1) v = ElementsAt<N>(second, index);
    UpdateSettings s = *settings;
    const float norm = sqrtf(*squares);

    if (!decays) s.weight_decay = 0;
    const float clip = s.max_norm == 0 ? 1 : fminf(1, s.max_norm / (norm + 1e-6F));
    const bool steps = isfinite(norm);
    Elements<Weight, N> rounded;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float next = Rule::Step(s, p.at[i], __fmul_rn(clip, g.at[i]), m.at[i], v.at[i]);
      if (steps) p.at[i] = next;
      rounded.at[i] = static_cast<Weight>(p.at[i]);
    }

    ElementsAt<N>(weights, index) = rounded;
    if (!steps) return;
    ElementsAt<N>(master, index) = p;
    if constexpr (Rule::kMoments > 0) ElementsAt<N>(first, index) = m;
    if constexpr (Rule::kMoments > 1) ElementsAt<N>(second, index) = v;
  }
};

template <typename Rule>
cudaError_t Update(const Queue& queue, const Call& call, bool decays) {
  const auto& in = call.inputs;
  const Tensor& out = call.outputs[0];
  const auto run = [&]<typename Weight>(Weight* weights) {
    return ForEachElement(
        queue, out,
        UpdateOp<Rule, Weight>{in[0].as<float>(), in[1].as<float>(), in[2].as<UpdateSettings>(),
                               in[3].as<float>(), in[4].as<float>(), in[5].as<float>(), weights,
                               decays});
  };
  return out.dtype == DType::kBF16 ? run(out.as<bf16>()) : run(out.as<float>());
}

// The parts of a sum of squares depend on the size alone, so its bits do not depend on the GPU.
constexpr int64_t kMaxSquareParts = 4096;
constexpr int kQuadsInFlight = 4;
constexpr int kTotalThreads = 1024;

int64_t SquareParts(const Dims& x) {
  return std::min(kMaxSquareParts, CeilDiv(x.Count(), kFlatThreads * kQuad * kQuadsInFlight));
}

__global__ void __launch_bounds__(kFlatThreads)
    SquarePartsKernel(const float* x, int64_t count, float* parts) {
  AwaitPreviousKernel();
  const int64_t quads = count / kQuad;
  const int64_t stride = int64_t{gridDim.x} * kFlatThreads;
  const int64_t thread = int64_t{blockIdx.x} * kFlatThreads + threadIdx.x;
  float sum = 0;
  for (int64_t quad = thread; quad < quads; quad += kQuadsInFlight * stride) {
    float4 loaded[kQuadsInFlight];
#pragma unroll
    for (int i = 0; i < kQuadsInFlight; ++i) {
      const int64_t at = quad + i * stride;
      loaded[i] = at < quads ? reinterpret_cast<const float4*>(x)[at] : float4{};
    }
    float round = 0;
#pragma unroll
    for (const float4& v : loaded) round += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    sum += round;
  }
  if (const int64_t tail = quads * kQuad + thread; tail < count) sum += x[tail] * x[tail];
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kTotalThreads)
    SquareTotalKernel(const float* parts, int count, const float* carry, float* total) {
  AwaitPreviousKernel();
  float sum = 0;
  for (int part = threadIdx.x; part < count; part += kTotalThreads) sum += parts[part];
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) *total = sum + (carry == nullptr ? 0 : *carry);
}

}  // namespace

cudaError_t Adamw(const Queue& queue, const Call& call, bool decays) {
  return Update<AdamwRule>(queue, call, decays);
}

cudaError_t AddInto(const Queue& queue, const Call& call) {
  const Tensor& sum = call.inputs[0];
  return ForEachElement(queue, sum, AddIntoOp{sum.as<float>(), call.inputs[1].as<float>()});
}

cudaError_t Sgd(const Queue& queue, const Call& call, bool decays) {
  return call.inputs[4].present() ? Update<SgdRule<true>>(queue, call, decays)
                                  : Update<SgdRule<false>>(queue, call, decays);
}

cudaError_t SumSquares(const Queue& queue, const Call& call) {
  const Tensor& x = call.inputs[0];
  const int count = SquareParts(x.dims);
  auto* const parts = static_cast<float*>(call.workspace);
  const cudaError_t error = Launch(SquarePartsKernel, queue, {dim3(count), kFlatThreads},
                                   x.as<float>(), x.dims.Count(), parts);
  if (error != cudaSuccess) return error;
  return Launch(SquareTotalKernel, queue, {dim3(1), kTotalThreads}, parts, count,
                call.inputs[1].as<float>(), call.outputs[0].as<float>());
}

int64_t SumSquaresWorkspace(const Dims& x) { return SquareParts(x) * sizeof(float); }

}  // namespace moe::cuda
