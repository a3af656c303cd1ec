#pragma once

// Running a functor with a whole warp for each item: op.Apply<Run>(item).

#include "ops/cuda/kernels/rowwise.cuh"

namespace moe::cuda {

inline constexpr int kWarpsABlock = 4;

template <typename R, typename Op>
__global__ void __launch_bounds__(kWarpsABlock* kWarp) WarpwiseKernel(Op op, Rows items) {
  AwaitPreviousKernel();
  const int64_t item = int64_t{blockIdx.x} * kWarpsABlock + WarpIndex();
  if (item < items.Live()) op.template Apply<R>(item);
}

// For an op that sums along a row: a whole warp takes each live item, in runs of type R.
template <typename R, typename Op>
cudaError_t ForEachItem(const Queue& queue, const Rows& items, const Op& op) {
  const dim3 grid(CeilDiv(items.bound, kWarpsABlock));
  return Launch(WarpwiseKernel<R, Op>, queue, {grid, kWarpsABlock * kWarp}, op, items);
}

// The same where an item is `length` elements of `dtype`, in the longest runs that divide it.
template <typename Op>
cudaError_t ForEachSpan(const Queue& queue, const Rows& spans, DType dtype, int64_t length,
                        const Op& op) {
  return WithRun(dtype, length, [&]<typename R>(R) { return ForEachItem<R>(queue, spans, op); });
}

// Where the items are the rows of x.
template <typename Op>
cudaError_t ForEachRow(const Queue& queue, const Tensor& x, const Op& op) {
  return ForEachSpan(queue, x.rows(), x.dtype, x.columns(), op);
}

// The items, where each row has `each` of them.
inline Rows ItemsOf(const Rows& rows, int64_t each) {
  return {rows.bound * each, rows.count, rows.per_count * each};
}

// Calls body(column) for this lane's runs of a row.
template <typename R, typename Body>
__device__ __forceinline__ void ForLaneRuns(int64_t columns, Body body) {
  for (int64_t column = LaneIndex() * R::kLength; column < columns; column += kWarp * R::kLength) {
    body(column);
  }
}

}  // namespace moe::cuda
