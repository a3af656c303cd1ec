// Hopper multiplies FP8 only in lines along the depth, and our kernel has one layout of scales.
// These copies bring other operands into that form.

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/matmul/launchers.h"

namespace moe::cuda {
namespace {

using matmul::kScaleBlock;

constexpr int kArrangingThreads = 256;
constexpr int kSquare = 64;

__global__ void __launch_bounds__(kArrangingThreads)
    TransposeCodesKernel(const uint8_t* source, uint8_t* target, int64_t groups, int64_t rows,
                         int64_t columns) {
  __shared__ __align__(4) uint8_t turned[kSquare][kSquare + 4];
  AwaitPreviousKernel();
  const int64_t across = CeilDiv(columns, kSquare), down = CeilDiv(rows, kSquare);
  for (int64_t square = blockIdx.x; square < groups * down * across; square += gridDim.x) {
    const int64_t start = square / (down * across) * rows * columns;
    const int64_t top = square / across % down * kSquare, left = square % across * kSquare;
#pragma unroll
    for (int pass = 0; pass < kSquare * kSquare / kArrangingThreads; ++pass) {
      const int i = pass * kArrangingThreads + threadIdx.x;
      const int64_t row = top + i / kSquare, column = left + i % kSquare;
      const bool inside = row < rows && column < columns;
      turned[i % kSquare][i / kSquare] = inside ? source[start + row * columns + column] : 0;
    }
    __syncthreads();
    for (int i = 4 * threadIdx.x; i < kSquare * kSquare; i += 4 * kArrangingThreads) {
      const int64_t row = top + i % kSquare, column = left + i / kSquare;
      if (row >= rows || column >= columns) continue;
      *reinterpret_cast<uint32_t*>(target + start + column * rows + row) =
          *reinterpret_cast<const uint32_t*>(&turned[i / kSquare][i % kSquare]);
    }
    __syncthreads();
  }
}

// Each blockIdx.x takes a group. N and K are the same for all.
template <bool kOfRows>
__global__ void SpreadScalesKernel(const MatmulOperands op, float* target) {
  AwaitPreviousKernel();
  const int index = blockIdx.x;
  const matmul::Group g = op.placed.groups[index];
  const matmul::Factor f = kOfRows ? op.a.AsA(g) : op.b.AsB(g);
  const int64_t blocks = CeilDiv(g.k, kScaleBlock);
  const int64_t lines = kOfRows ? g.m : CeilDiv(g.n, kScaleBlock);
  const float alpha = kOfRows || op.alpha == nullptr ? 1 : op.alpha[index];
  target += (kOfRows ? op.placed.offsets[index] : index * lines) * blocks;
  for (int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < lines * blocks;
       i += gridDim.y * blockDim.x) {
    target[i] =
        alpha * f.ScaleAt(i / blocks * (kOfRows ? 1 : kScaleBlock), i % blocks * kScaleBlock);
  }
}

Shape SpreadingShape(const Queue& queue, int groups) {
  return {dim3(groups, CeilDiv(4 * queue.multiprocessors(), groups)), kArrangingThreads};
}

}  // namespace

cudaError_t TransposeCodes(const Queue& queue, const std::byte* source, std::byte* target,
                           int groups, int64_t rows, int64_t columns) {
  return Launch(TransposeCodesKernel, queue, {dim3(8 * queue.multiprocessors()), kArrangingThreads},
                reinterpret_cast<const uint8_t*>(source), reinterpret_cast<uint8_t*>(target),
                int64_t{groups}, rows, columns);
}

cudaError_t SpreadRowScales(const Queue& queue, const MatmulOperands& op, float* target) {
  return Launch(SpreadScalesKernel<true>, queue, SpreadingShape(queue, op.placed.count), op,
                target);
}

cudaError_t SpreadBlockScales(const Queue& queue, const MatmulOperands& op, float* target) {
  return Launch(SpreadScalesKernel<false>, queue, SpreadingShape(queue, op.placed.count), op,
                target);
}

}  // namespace moe::cuda
