// The sample op. A block takes a row, and finds its thresholds by searching instead of sorting.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/defs/sampling.h"

namespace moe::cuda {
namespace {

constexpr int kThreads = 1024;

struct LogitRow {
  const float* logits;
  int vocabulary;

  // Calls visit(token, logit, rank) for this thread's tokens that rank at `floor` or above.
  template <typename Visit>
  __device__ void ForEach(uint32_t floor, Visit visit) const {
    constexpr int kBatch = 16;
    for (int first = threadIdx.x; first < vocabulary; first += kBatch * kThreads) {
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = logits[min(first + i * kThreads, vocabulary - 1)];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int token = first + i * kThreads;
        const uint32_t rank = RankOf(batch[i]);
        if (token < vocabulary && rank >= floor) visit(token, fmaxf(batch[i], -INFINITY), rank);
      }
    }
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
    const auto key = static_cast<unsigned long long>(RankOf(best)) << 32 | ~best_token;
    return ~static_cast<uint32_t>(BlockReduce<Largest>(key));
  }

  // The highest rank, from `floor` up, at and above which weight(logit) adds up to `target`. Each
  // pass settles two of its bits.
  template <typename Weight>
  __device__ uint32_t Threshold(uint32_t floor, float target, Weight weight) const {
    uint32_t found = 0;
    for (int shift = 30; shift >= 0; shift -= 2) {
      float above[3] = {};
      ForEach(max(floor, found | 1U << shift), [&](int, float logit, uint32_t rank) {
        const float amount = weight(logit);
#pragma unroll
        for (uint32_t i = 0; i < 3; ++i)
          above[i] += rank >= (found | (i + 1) << shift) ? amount : 0;
      });
      uint32_t digit = 0;
#pragma unroll
      for (const float amount : above) digit += BlockReduce<Sum>(amount) >= target ? 1 : 0;
      found |= digit << shift;
    }
    return max(found, floor);
  }
};

__global__ void __launch_bounds__(kThreads)
    SampleKernel(const float* logits, const SamplingSettings* all_settings, int32_t* tokens,
                 Rows rows, int vocabulary) {
  AwaitPreviousKernel();
  if (blockIdx.x >= rows.Live()) return;
  const LogitRow row{logits + int64_t{blockIdx.x} * vocabulary, vocabulary};
  const SamplingSettings settings = all_settings[blockIdx.x];

  int token = row.Best(0, [](int, float logit) { return logit; });
  const float largest = row.logits[token];
  if (!isfinite(largest)) {
    token = kNoSample;
  } else if (settings.temperature > 0) {
    const auto scaled = [&](float logit) { return (logit - largest) / settings.temperature; };
    const auto mass = [&](float logit) { return expf(scaled(logit)); };
    uint32_t floor = 0;
    if (settings.top_k > 0 && settings.top_k < vocabulary) {
      floor = row.Threshold(floor, settings.top_k, [](float) { return 1.0F; });
    }
    if (settings.top_p < 1) {
      float total = 0;
      row.ForEach(floor, [&](int, float logit, uint32_t) { total += mass(logit); });
      floor = row.Threshold(floor, settings.top_p * BlockReduce<Sum>(total), mass);
    }
    token = row.Best(min(floor, RankOf(largest)), [&](int id, float logit) {
      return scaled(logit) + GumbelNoise(settings, id);
    });
  }
  if (threadIdx.x == 0) tokens[blockIdx.x] = token;
}

}  // namespace

cudaError_t Sample(const Queue& queue, const Call& call) {
  const Tensor& logits = call.inputs[0];
  return Launch(SampleKernel, queue, {dim3(logits.dims[0]), kThreads}, logits.as<float>(),
                call.inputs[1].as<SamplingSettings>(), call.outputs[0].as<int32_t>(), logits.rows(),
                static_cast<int>(logits.dims[1]));
}

}  // namespace moe::cuda
