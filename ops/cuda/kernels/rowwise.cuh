#pragma once

// Running a functor over each run of each live row: op.Apply<Run>(place).

#include <algorithm>
#include <numeric>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {

inline constexpr int kRowwiseThreads = 256;

struct Place {
  int64_t row;
  int64_t column;
  int64_t columns;

  __device__ int64_t index() const { return In(row); }
  // The same column of another row.
  __device__ int64_t In(int64_t other) const { return other * columns + column; }
};

template <typename R, typename Op>
__global__ void __launch_bounds__(kRowwiseThreads)
    RowwiseKernel(Op op, Rows rows, int64_t columns) {
  AwaitPreviousKernel();
  if (blockIdx.x >= rows.Live()) return;
  const int64_t stride = int64_t{gridDim.y} * blockDim.x * R::kLength;
  for (int64_t column = (blockIdx.y * blockDim.x + threadIdx.x) * R::kLength; column < columns;
       column += stride) {
    op.template Apply<R>({blockIdx.x, column, columns});
  }
}

// Covers `over`. No run crosses a multiple of `granule`.
template <typename Op>
cudaError_t ForEachRun(const Queue& queue, const Tensor& over, const Op& op, int64_t granule = 0) {
  const int64_t columns = over.columns();
  return WithRun(over.dtype, std::gcd(columns, granule), [&]<typename R>(R) {
    const int64_t runs = columns / R::kLength;
    const int threads = std::min<int64_t>(kRowwiseThreads, RoundUp(runs, kWarp));
    const dim3 grid(over.dims[0], std::min<int64_t>(CeilDiv(runs, threads), 1024));
    return Launch(RowwiseKernel<R, Op>, queue, {grid, threads}, op, over.rows(), columns);
  });
}

}  // namespace moe::cuda
