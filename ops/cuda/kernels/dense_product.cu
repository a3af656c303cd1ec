// A dense product of strided matrices in plain f32 arithmetic, and the copies around any such one.

#include "ops/cuda/kernels/dense_product.h"
#include "ops/cuda/kernels/rowwise.cuh"
#include "ops/cuda/kernels/tiled_product.cuh"

namespace moe::cuda {
namespace {

// Sees the target as one long row, since its own rows may be too short to fill a block.
struct CopyLiveRowsOp {
  const void* source;
  bool from_f32;
  Strided target;
  RowBlock block;
  DeadRows dead;

  template <typename R>
  __device__ void Apply(Place at) const {
    const int64_t row = at.column / target.stride;
    Floats<R::kLength> values{};
    if (!block.IsLive(row)) {
      if (dead == DeadRows::kKept) return;
    } else if (target.columns == target.stride) {
      values = Read<R>(at.column);
    } else {
      const int64_t column = at.column - row * target.stride;
#pragma unroll
      for (int i = 0; i < R::kLength; ++i) {
        if (column + i >= target.columns) continue;
        values.at[i] = Read<Run<typename R::T, 1>>(row * target.columns + column + i).at[0];
      }
    }
    R::Store(target.data, at.column, values);
  }

  template <typename R>
  __device__ Floats<R::kLength> Read(int64_t index) const {
    return from_f32 ? Run<float, R::kLength>::Load(source, index) : R::Load(source, index);
  }
};

template <typename T, bool kFirstByColumns, bool kSecondByColumns>
__global__ void __launch_bounds__(kSide* kSide) DenseProductKernel(DenseProduct p) {
  AwaitPreviousKernel();
  const int first_row = blockIdx.y * kTile;
  const int first_column = blockIdx.x * kTile;
  const auto a = Panel<T, kFirstByColumns>::Of(static_cast<const T*>(p.first.data), p.first.stride,
                                               first_row, p.y.rows);
  const auto b = Panel<T, kSecondByColumns>::Of(static_cast<const T*>(p.second.data),
                                                p.second.stride, first_column, p.y.columns);
  const int depth = kFirstByColumns ? p.first.rows : p.first.columns;
  MultiplyPanels(a, b, depth, [&](int row, int column, float sum) {
    float& y =
        static_cast<float*>(p.y.data)[(first_row + row) * p.y.stride + first_column + column];
    y = p.scale * sum + (p.accumulate ? y : 0);
  });
}

template <typename T>
auto DenseProductKernelOf(DenseProduct::Form form) {
  using enum DenseProduct::Form;
  return form == kLinear      ? DenseProductKernel<T, false, false>
         : form == kInputGrad ? DenseProductKernel<T, false, true>
                              : DenseProductKernel<T, true, true>;
}

}  // namespace

cudaError_t PortableProduct(const Queue& queue, const DenseProduct& product) {
  const auto kernel = product.first.dtype == DType::kF32 ? DenseProductKernelOf<float>(product.form)
                                                         : DenseProductKernelOf<bf16>(product.form);
  const dim3 grid(CeilDiv(product.y.columns, kTile), CeilDiv(product.y.rows, kTile));
  return Launch(kernel, queue, {grid, kSide * kSide}, product);
}

cudaError_t CopyLiveRows(const Queue& queue, const Tensor& source, const Strided& target,
                         const RowBlock& block, DeadRows dead) {
  return ForEachRun(queue, Tensor{nullptr, target.dtype, {1, target.rows * target.stride}},
                    CopyLiveRowsOp{source.data, source.dtype == DType::kF32, target, block, dead},
                    target.stride);
}

}  // namespace moe::cuda
