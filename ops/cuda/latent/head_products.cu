// absorb_queries and expand_values: each head of the rows times its own part of the up projection.
// A block takes a square of one head's results.

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiled_product.cuh"
#include "ops/cuda/kernels/tiles.cuh"
#include "ops/cuda/latent/launchers.h"

namespace moe::cuda {
namespace {

struct HeadProducts {
  const void* x;
  const void* weight;
  void* y;
  Rows rows;
  LatentShape shape;
  int rank;
};

// A block's share. With kAbsorbs the weight's rows are summed over, and otherwise its columns.
template <typename T, bool kAbsorbs>
struct HeadSquare {
  explicit __device__ HeadSquare(const HeadProducts& p)
      : depth(kAbsorbs ? p.shape.key_size : p.rank),
        rest(p.shape.shared_size),
        columns(kAbsorbs ? p.rank : p.shape.value_size),
        x_stride(p.shape.heads * (depth + rest)),
        y_stride(p.shape.heads * (columns + rest)) {
    const int across = CeilDiv(columns, kTile), heads = p.shape.heads;
    const int head = blockIdx.x / across % heads;
    const int64_t row = int64_t{blockIdx.x} / across / heads * kTile;
    column = blockIdx.x % across * kTile;
    rows = min(p.rows.Live() - row, int64_t{kTile});
    x = static_cast<const T*>(p.x) + row * x_stride + int64_t{head} * (depth + rest);
    y = static_cast<T*>(p.y) + row * y_stride + int64_t{head} * (columns + rest);
    weight = static_cast<const T*>(p.weight) +
             (kAbsorbs ? p.shape.KeyRow(head) : p.shape.ValueRow(head)) * p.rank;
  }

  // The columns of a query that meet the shared key stay as they are.
  template <int kLength>
  __device__ void CopyRest() const {
    using R = Run<T, kLength>;
    if (rest == 0 || column != 0) return;
    for (int i = threadIdx.x * kLength; i < rows * rest; i += blockDim.x * kLength) {
      R::Store(y + columns, i / rest * y_stride + i % rest,
               R::Load(x + depth, i / rest * x_stride + i % rest));
    }
  }

  int depth, rest, columns;
  int64_t x_stride, y_stride;
  int column, rows;
  const T* x;
  T* y;
  const T* weight;
};

template <typename T, bool kAbsorbs>
__global__ void __launch_bounds__(kSide* kSide) PortableHeadKernel(HeadProducts p) {
  AwaitPreviousKernel();
  const HeadSquare<T, kAbsorbs> s(p);
  if (s.rows <= 0) return;
  s.template CopyRest<1>();
  MultiplyPanels(Panel<T, false>::Of(s.x, s.x_stride, 0, s.rows),
                 Panel<T, kAbsorbs>::Of(s.weight, p.rank, s.column, s.columns), s.depth,
                 [&](int i, int j, float sum) { s.y[i * s.y_stride + s.column + j] = sum; });
}

constexpr int kHeadThreads = kTile / 16 * kWarp;
constexpr int kHeadStages = 3;

// A warp takes 16 rows.
template <bool kAbsorbs>
__global__ void __launch_bounds__(kHeadThreads) MmaHeadKernel(HeadProducts p) {
  using Tile = SharedTile<kTile>;
  __shared__ __align__(128) char memory[kHeadStages * 2 * kTile * Tile::kRowBytes];
  AwaitPreviousKernel();
  const HeadSquare<bf16, kAbsorbs> s(p);
  if (s.rows <= 0) return;

  // A stage holds a tile of x, and then one of the weight.
  const auto stage = [&](int step) {
    return Tile{SharedAddress(memory)}.From(step % kHeadStages * 2 * kTile);
  };
  const auto fetch = [&](int step) {
    if (const int k = step * kTile; k < s.depth) {
      stage(step).template Fill<kTile, kHeadThreads>(threadIdx.x, s.x + k, s.x_stride, s.rows,
                                                     s.depth - k);
      const int2 first = kAbsorbs ? int2{k, s.column} : int2{s.column, k};
      stage(step).From(kTile).template Fill<kTile, kHeadThreads>(
          threadIdx.x, s.weight + first.x * p.rank + first.y, p.rank,
          (kAbsorbs ? s.depth : s.columns) - first.x, p.rank - first.y);
    }
    CommitCopies();
  };
  for (int step = 0; step < kHeadStages - 1; ++step) fetch(step);
  s.template CopyRest<kVector>();

  float sums[kTile / 8][4] = {};
  for (int step = 0; step * kTile < s.depth; ++step) {
    AwaitCopies<kHeadStages - 2>();
    __syncthreads();
    fetch(step + kHeadStages - 1);
    if (16 * WarpIndex() >= s.rows) continue;
    const Tile weights = stage(step).From(kTile);
#pragma unroll
    for (int k = 0; k < kTile / 16; ++k) {
      const Fragment x = stage(step).AsLeft(WarpIndex(), k);
#pragma unroll
      for (int n = 0; n < kTile / 16; ++n) {
        const Fragment w = kAbsorbs ? weights.AsRightTransposed(k, n) : weights.AsRight(n, k);
        Mma(sums[2 * n], x, w, 0);
        Mma(sums[2 * n + 1], x, w, 1);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kTile / 2; i += 2) {
    const int row = 16 * WarpIndex() + SumRow(i % 4), column = s.column + i / 4 * 8 + SumColumn(0);
    if (row >= s.rows || column >= s.columns) continue;
    *reinterpret_cast<uint32_t*>(s.y + row * s.y_stride + column) =
        PackBf16(sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]);
  }
}

using HeadKernel = void (*)(HeadProducts);

cudaError_t LaunchHeadProducts(const Queue& queue, const Call& call, const LatentShape& shape,
                               HeadKernel absorbing, HeadKernel expanding, int threads) {
  const Tensor &x = call.inputs[0], &weight = call.inputs[1];
  const bool absorbs = shape.shared_size > 0;
  const int rank = weight.dims[1];
  const int64_t across = CeilDiv(absorbs ? rank : shape.value_size, kTile);
  return Launch(absorbs ? absorbing : expanding, queue,
                {dim3(CeilDiv(x.dims[0], kTile) * shape.heads * across), threads},
                HeadProducts{x.data, weight.data, call.outputs[0].data, x.rows(), shape, rank});
}

template <typename T>
cudaError_t LaunchPortable(const Queue& queue, const Call& call, const LatentShape& shape) {
  return LaunchHeadProducts(queue, call, shape, PortableHeadKernel<T, true>,
                            PortableHeadKernel<T, false>, kSide * kSide);
}

}  // namespace

cudaError_t PortableHeadProducts(const Queue& queue, const Call& call, const LatentShape& shape) {
  return call.inputs[0].dtype == DType::kF32 ? LaunchPortable<float>(queue, call, shape)
                                             : LaunchPortable<bf16>(queue, call, shape);
}

cudaError_t MmaHeadProducts(const Queue& queue, const Call& call, const LatentShape& shape) {
  return LaunchHeadProducts(queue, call, shape, MmaHeadKernel<true>, MmaHeadKernel<false>,
                            kHeadThreads);
}

}  // namespace moe::cuda
