#pragma once

// Merging the results of one head of one query over parts of its keys, by a warp.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {

template <int kHeadSize>
struct alignas(16) Partial {
  float results[kHeadSize];  // As if its keys were all. With none, zeros.
  float log_total;           // log2 of the sum of their exponentials.
};

// A lane's columns of a Partial.
template <int kHeadSize>
struct Merged {
  static constexpr int kColumns = kHeadSize / kWarp;
  struct alignas(kColumns * sizeof(float)) Columns {
    float at[kColumns];
  };

  Columns results{};
  float log_total;

  __device__ void Store(Partial<kHeadSize>& partial) const {
    reinterpret_cast<Columns*>(partial.results)[LaneIndex()] = results;
    if (LaneIndex() == 0) partial.log_total = log_total;
  }
  __device__ void Store(bf16* head) const {
#pragma unroll
    for (int i = 0; i < kColumns; i += 2) {
      *reinterpret_cast<uint32_t*>(head + LaneIndex() * kColumns + i) =
          PackBf16(results.at[i], results.at[i + 1]);
    }
  }
};

// Of part(i) for `count` values of i, at most kMost, and a `sink` with that exponent and no value.
template <int kMost, typename Part>
__device__ __forceinline__ auto Merge(Part part, int count, float sink) {
  using Result = Merged<sizeof(part(0)->results) / sizeof(float)>;
  using Columns = Result::Columns;
  Columns columns[kMost];
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    columns[i] =
        i < count ? reinterpret_cast<const Columns*>(part(i)->results)[LaneIndex()] : Columns{};
  }
  const int own = LaneIndex() % kMost;
  const float log_total = own < count ? part(own)->log_total : -INFINITY;
  // Finite, so that parts without a key subtract no infinity from infinity.
  const float largest = fmaxf(fmaxf(WarpReduce<Largest>(log_total, kMost), sink), -1e30F);
  const float share = exp2f(log_total - largest);
  const float total = WarpReduce<Sum>(share, kMost) + exp2f(sink - largest);
  const float weight = total == 0 ? 0 : __fdividef(share, total);

  Result merged{.log_total = largest + __log2f(total)};
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const float factor = __shfl_sync(kAllLanes, weight, i);
#pragma unroll
    for (int j = 0; j < Result::kColumns; ++j) merged.results.at[j] += factor * columns[i].at[j];
  }
  return merged;
}

}  // namespace moe::cuda
