// The sample op. A row's thresholds are found by searching instead of sorting. Where rows are few,
// a cluster shares each. All sums are of integers, so sharing changes no result.

#include <cooperative_groups.h>

#include <algorithm>
#include <bit>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/sampling.h"

namespace moe::cuda {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kLoadsInFlight = 16;

using Amount = unsigned long long;
constexpr float kFullMass = 0x1p32F;  // That of a row's likeliest token.

struct LogitRow {
  const float* logits;
  int vocabulary;
  int blocks;  // That share it.

  // Calls visit(token, logit, rank) for this thread's tokens that rank at `floor` or above.
  template <typename Visit>
  __device__ void ForEach(uint32_t floor, Visit visit) const {
    const int stride = blocks * blockDim.x;
    for (int first = blockIdx.x % blocks * blockDim.x + threadIdx.x; first < vocabulary;
         first += kLoadsInFlight * stride) {
      float batch[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i)
        batch[i] = logits[min(first + i * stride, vocabulary - 1)];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int token = first + i * stride;
        const uint32_t rank = RankOf(batch[i]);
        if (token < vocabulary && rank >= floor) visit(token, fmaxf(batch[i], -INFINITY), rank);
      }
    }
  }

  // Each of the values over all the row's threads.
  template <typename Combine, int N>
  __device__ void Reduce(Amount (&values)[N]) const {
#pragma unroll
    for (Amount& value : values) value = BlockReduce<Combine>(value);
#if __CUDA_ARCH__ >= 900
    if (blocks == 1) return;
    __shared__ Amount own[N];
    const auto cluster = cooperative_groups::this_cluster();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (threadIdx.x == 0) own[i] = values[i];
    }
    cluster.sync();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = WarpReduce<Combine>(
          LaneIndex() < blocks ? cluster.map_shared_rank(own, LaneIndex())[i] : 0);
    }
    cluster.sync();
#endif
  }

  // The token with the largest value(token, logit), the lower id winning a tie.
  template <typename Value>
  __device__ int Best(uint32_t floor, Value value) const {
    float best = -INFINITY;
    uint32_t best_token = 0;
    ForEach(floor, [&](int token, float logit, uint32_t) {
      const float own = value(token, logit);
      best_token = own > best ? token : best_token;
      best = fmaxf(best, own);
    });
    Amount key[1] = {Amount{RankOf(best)} << 32 | ~best_token};
    Reduce<Largest>(key);
    return ~static_cast<uint32_t>(key[0]);
  }

  // The highest rank, from `floor` up, at and above which weight(logit) adds up to `target`. Each
  // pass settles two of its bits.
  template <typename Weight>
  __device__ uint32_t Threshold(uint32_t floor, Amount target, Weight weight) const {
    uint32_t found = 0;
    for (int shift = 30; shift >= 0; shift -= 2) {
      Amount above[3] = {};
      ForEach(max(floor, found | 1U << shift), [&](int, float logit, uint32_t rank) {
        const Amount amount = weight(logit);
#pragma unroll
        for (uint32_t i = 0; i < 3; ++i)
          above[i] += rank >= (found | (i + 1) << shift) ? amount : 0;
      });
      Reduce<Sum>(above);
      uint32_t digit = 0;
#pragma unroll
      for (const Amount amount : above) digit += amount >= target ? 1 : 0;
      found |= digit << shift;
    }
    return max(found, floor);
  }
};

__global__ void __launch_bounds__(kMaxThreads)
    SampleKernel(LogitRow row, const SamplingSettings* all_settings, int32_t* tokens, Rows rows) {
  const int64_t index = blockIdx.x / row.blocks;
  AwaitPreviousKernel();
  if (index >= rows.Live()) return;
  row.logits += index * row.vocabulary;
  const SamplingSettings settings = all_settings[index];

  int token = row.Best(0, [](int, float logit) { return logit; });
  const float largest = row.logits[token];
  if (!isfinite(largest)) {
    token = kNoSample;
  } else if (settings.temperature > 0) {
    const auto scaled = [&](float logit) { return (logit - largest) / settings.temperature; };
    const auto mass = [&](float logit) { return __float2ull_rn(expf(scaled(logit)) * kFullMass); };
    uint32_t floor = 0;
    if (settings.top_k > 0 && settings.top_k < row.vocabulary) {
      floor = row.Threshold(floor, settings.top_k, [](float) { return 1; });
    }
    if (settings.top_p < 1) {
      Amount total[1] = {};
      row.ForEach(floor, [&](int, float logit, uint32_t) { total[0] += mass(logit); });
      row.Reduce<Sum>(total);
      floor = row.Threshold(floor, __double2ull_ru(double{settings.top_p} * total[0]), mass);
    }
    token = row.Best(min(floor, RankOf(largest)), [&](int id, float logit) {
      return scaled(logit) + GumbelNoise(settings, id);
    });
  }
  if (threadIdx.x == 0 && blockIdx.x % row.blocks == 0) tokens[index] = token;
}

// As many as the row has work for, and the GPU room.
int BlocksARow(const Queue& queue, int64_t rows, int64_t vocabulary) {
  if (queue.chip.capability < 90 || rows == 0) return 1;
  const int64_t most = std::min(queue.multiprocessors() / rows, CeilDiv(vocabulary, 4096));
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(most, 1, kLargestCluster));
}

}  // namespace

cudaError_t Sample(const Queue& queue, const Call& call) {
  const Tensor& logits = call.inputs[0];
  const int blocks = BlocksARow(queue, logits.dims[0], logits.dims[1]);
  // Half a multiprocessor is what a streaming product leaves free.
  const int threads = blocks == kLargestCluster ? kMaxThreads / 2 : kMaxThreads;
  const LogitRow row{logits.as<float>(), static_cast<int>(logits.dims[1]), blocks};
  return Launch(SampleKernel, queue, {dim3(logits.dims[0] * blocks), threads, 0, blocks}, row,
                call.inputs[1].as<SamplingSettings>(), call.outputs[0].as<int32_t>(),
                logits.rows());
}

}  // namespace moe::cuda
