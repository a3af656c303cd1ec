#pragma once

// A query sees the keys from its first up to its own row. A hidden score becomes -infinity. Most
// steps hide nothing from a warp, and cost it one vote.

#include "ops/cuda/kernels/attention/flash/pass.cuh"

namespace moe::cuda::flash {

// For a band of queries.
class KeyMask {
 public:
  __device__ KeyMask(const Operands& p, const Seat& seat)
      : row_(seat.row), first_{p.first_keys[seat.Row(0)], p.first_keys[seat.Row(1)]} {}

  template <int N>
  __device__ __forceinline__ void Apply(Band<N>& scores, int first_key) const {
    const bool hides = max(first_[0], first_[1]) > first_key || row_ < first_key + N - 1;
    if (!__any_sync(kAllLanes, hides)) return;
    const int key = first_key + SumColumn(0);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const int half = scores.Half(i), column = scores.Column(i);
      const bool seen = column >= first_[half] - key && column - 8 * half <= row_ - key;
      scores.at[i] = seen ? scores.at[i] : -INFINITY;
    }
  }

 private:
  int row_;
  int first_[2];
};

// For a band of keys, against the N queries from `first_query` on.
template <int N>
__device__ __forceinline__ void MaskQueries(Band<N>& scores, const Seat& seat, int first_query,
                                            const int (&first_keys)[N]) {
  int latest = 0;
#pragma unroll
  for (int i = 0; i < N; i += kWarp) latest = max(latest, first_keys[i + LaneIndex() % N]);
  if (!__any_sync(kAllLanes, latest > seat.row - SumRow(0) || seat.Row(1) > first_query)) return;
  const int query = first_query + SumColumn(0);
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const int half = scores.Half(i), column = scores.Column(i);
    const bool seen = first_keys[column + SumColumn(0)] <= seat.Row(half) &&
                      column - 8 * half >= seat.row - query;
    scores.at[i] = seen ? scores.at[i] : -INFINITY;
  }
}

}  // namespace moe::cuda::flash
