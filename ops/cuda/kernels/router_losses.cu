// A router's balance loss and z-loss, and their gradient. Blocks leave partial sums in the
// workspace, and a second launch adds them in a fixed order.

#include <algorithm>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/kernels/training_launchers.h"

namespace moe::cuda {
namespace {

constexpr int kRouterWarps = 8;
constexpr int kRouterThreads = kRouterWarps * kWarp;
constexpr int kRowsABlock = 2 * kRouterWarps;
constexpr int64_t kMaxHistograms = 128;

int Histograms(const Dims& ids) {
  return std::min(kMaxHistograms, CeilDiv(ids.Count(), 4 * kRouterThreads));
}

// histograms is [block][expert].
__global__ void __launch_bounds__(kRouterThreads)
    ChoiceHistogramKernel(const int32_t* ids, const int32_t* mask, Rows rows, int64_t top_k,
                          int experts, int32_t* histograms) {
  __shared__ int32_t counts[kMaxExperts];
  for (int e = threadIdx.x; e < experts; e += kRouterThreads) counts[e] = 0;
  __syncthreads();
  AwaitPreviousKernel();
  const int64_t pairs = rows.Live() * top_k;
  for (int64_t pair = blockIdx.x * kRouterThreads + threadIdx.x; pair < pairs;
       pair += gridDim.x * kRouterThreads) {
    const int32_t id = ids[pair];
    if (mask[pair / top_k] != 0 && id >= 0 && id < experts) atomicAdd(&counts[id], 1);
  }
  __syncthreads();
  for (int e = threadIdx.x; e < experts; e += kRouterThreads) {
    histograms[blockIdx.x * experts + e] = counts[e];
  }
}

// A warp for each expert.
__global__ void __launch_bounds__(kRouterThreads)
    ChoiceTotalKernel(const int32_t* histograms, int count, int experts, float* counts) {
  AwaitPreviousKernel();
  const int expert = blockIdx.x * kRouterWarps + WarpIndex();
  if (expert >= experts) return;
  int64_t sum = 0;
  for (int i = LaneIndex(); i < count; i += kWarp) sum += histograms[i * experts + expert];
  sum = WarpReduce<Sum>(sum);
  if (LaneIndex() == 0) counts[expert] = sum;
}

// The sums over one token's experts.
struct TokenSums {
  float largest;
  float exponentials;  // Of logit - largest.
  float scores;
  float expected_count;  // The sum of counts[e] * p[e].

  __device__ float LogSum() const { return largest + logf(exponentials); }

  // The sigmoid, over exp(largest) where that is below 1, so that a row's scores are not all 0.
  __device__ float ScaledSigmoid(float logit) const {
    const float shift = fminf(largest, 0);
    return 1 / (expf(shift) + expf(shift - logit));
  }
};

// The operands that router_losses and its gradient have in common.
struct BalancedRouter {
  const float* logits;
  const float* counts;
  const int32_t* mask;
  Rows rows;
  int experts;
  RouterLossOptions options;

  // A whole warp calls it. The second pass finds the row in the first cache.
  __device__ TokenSums SumsOf(int64_t row) const {
    const float* x = logits + row * experts;
    TokenSums sums{-INFINITY, 0, 0, 0};
    for (int e = LaneIndex(); e < experts; e += kWarp) sums.largest = fmaxf(sums.largest, x[e]);
    sums.largest = WarpReduce<Largest>(sums.largest);
    for (int e = LaneIndex(); e < experts; e += kWarp) {
      const float exponential = expf(x[e] - sums.largest);
      const float score = options.sigmoid ? sums.ScaledSigmoid(x[e]) : exponential;
      sums.exponentials += exponential;
      sums.scores += score;
      sums.expected_count += counts[e] * score;
    }
    sums.exponentials = WarpReduce<Sum>(sums.exponentials);
    sums.scores = WarpReduce<Sum>(sums.scores);
    sums.expected_count = WarpReduce<Sum>(sums.expected_count) / sums.scores;
    return sums;
  }

  // What turns the sums of expected_count and of LogSum()^2 into the losses. A whole block calls
  // it.
  __device__ float2 Factors() const {
    float choices = 0;
    for (int e = threadIdx.x; e < experts; e += blockDim.x) choices += counts[e];
    const float tokens = fmaxf(BlockReduce<Sum>(choices) / options.top_k, 1);
    const float mean = options.weight / tokens;
    return {mean * experts / (options.top_k * tokens), mean};
  }

  // Calls body(row) for this warp's live rows.
  template <typename Body>
  __device__ void ForWarpRows(Body body) const {
    const int64_t first = int64_t{blockIdx.x} * kRowsABlock;
    const int64_t end = min(first + kRowsABlock, rows.Live());
    for (int64_t row = first + WarpIndex(); row < end; row += kRouterWarps) body(row);
  }
};

BalancedRouter BalancedRouterOf(const Call& call, const RouterLossOptions& options) {
  const auto& in = call.inputs;
  return {in[0].as<float>(),
          in[1].as<float>(),
          in[2].as<int32_t>(),
          in[0].rows(),
          static_cast<int>(in[0].columns()),
          options};
}

__global__ void __launch_bounds__(kRouterThreads)
    RouterLossPartsKernel(BalancedRouter router, float2* parts) {
  AwaitPreviousKernel();
  float2 sum{};
  router.ForWarpRows([&](int64_t row) {
    if (router.mask[row] == 0) return;
    const TokenSums token = router.SumsOf(row);
    if (LaneIndex() != 0) return;
    sum.x += token.expected_count;
    sum.y += token.LogSum() * token.LogSum();
  });
  sum = {BlockReduce<Sum>(sum.x), BlockReduce<Sum>(sum.y)};
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kRouterThreads)
    RouterLossTotalKernel(BalancedRouter router, const float2* parts, int64_t count,
                          const float* carry, float* losses) {
  AwaitPreviousKernel();
  float2 sum{};
  for (int64_t part = threadIdx.x; part < count; part += kRouterThreads) {
    sum.x += parts[part].x;
    sum.y += parts[part].y;
  }
  sum = {BlockReduce<Sum>(sum.x), BlockReduce<Sum>(sum.y)};
  const float2 factors = router.Factors();
  if (threadIdx.x != 0) return;
  losses[0] = factors.x * sum.x + (carry == nullptr ? 0 : carry[0]);
  losses[1] = factors.y * sum.y + (carry == nullptr ? 0 : carry[1]);
}

__global__ void __launch_bounds__(kRouterThreads)
    RouterLossGradKernel(BalancedRouter router, const float* dlosses, float* dlogits) {
  AwaitPreviousKernel();
  const float2 factors = router.Factors();
  router.ForWarpRows([&](int64_t row) {
    float* const dx = dlogits + row * router.experts;
    if (router.mask[row] == 0) {
      for (int e = LaneIndex(); e < router.experts; e += kWarp) dx[e] = 0;
      return;
    }
    const TokenSums token = router.SumsOf(row);
    const float dbalance = dlosses[0] * factors.x / token.scores;
    const float dz = dlosses[1] * factors.y * 2 * token.LogSum() / token.exponentials;
    for (int e = LaneIndex(); e < router.experts; e += kWarp) {
      const float logit = router.logits[row * router.experts + e];
      const float exponential = expf(logit - token.largest);
      const float slope =
          router.options.sigmoid ? token.ScaledSigmoid(logit) * Sigmoid(-logit) : exponential;
      dx[e] = dbalance * slope * (router.counts[e] - token.expected_count) + dz * exponential;
    }
  });
}

}  // namespace

cudaError_t CountChoices(const Queue& queue, const Call& call) {
  const Tensor& ids = call.inputs[0];
  const int experts = call.outputs[0].dims[0], count = Histograms(ids.dims);
  auto* const histograms = static_cast<int32_t*>(call.workspace);
  const cudaError_t error =
      Launch(ChoiceHistogramKernel, queue, {dim3(count), kRouterThreads}, ids.as<int32_t>(),
             call.inputs[1].as<int32_t>(), ids.rows(), ids.columns(), experts, histograms);
  if (error != cudaSuccess) return error;
  return Launch(ChoiceTotalKernel, queue, {dim3(CeilDiv(experts, kRouterWarps)), kRouterThreads},
                histograms, count, experts, call.outputs[0].as<float>());
}

int64_t CountChoicesWorkspace(const Dims& ids, int64_t experts) {
  return Histograms(ids) * experts * sizeof(int32_t);
}

cudaError_t RouterLosses(const Queue& queue, const Call& call, const RouterLossOptions& options) {
  const BalancedRouter router = BalancedRouterOf(call, options);
  const int64_t count = CeilDiv(router.rows.bound, kRowsABlock);
  auto* const parts = static_cast<float2*>(call.workspace);
  const cudaError_t error =
      Launch(RouterLossPartsKernel, queue, {dim3(count), kRouterThreads}, router, parts);
  if (error != cudaSuccess) return error;
  return Launch(RouterLossTotalKernel, queue, {dim3(1), kRouterThreads}, router, parts, count,
                call.inputs[3].as<float>(), call.outputs[0].as<float>());
}

int64_t RouterLossesWorkspace(const Dims& logits) {
  return CeilDiv(logits[0], kRowsABlock) * sizeof(float2);
}

cudaError_t RouterLossesGrad(const Queue& queue, const Call& call,
                             const RouterLossOptions& options) {
  const BalancedRouter router = BalancedRouterOf(call, options);
  const dim3 grid(CeilDiv(router.rows.bound, kRowsABlock));
  return Launch(RouterLossGradKernel, queue, {grid, kRouterThreads}, router,
                call.inputs[3].as<float>(), call.outputs[0].as<float>());
}

}  // namespace moe::cuda
