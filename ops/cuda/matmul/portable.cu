// Any types and sizes, in plain f32 arithmetic.

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiled_product.cuh"
#include "ops/cuda/matmul/tiles.cuh"

namespace moe::cuda {
namespace {

static_assert(kTile == kPortableMatmulTile);

// A Panel whose type and layout are known only at run time.
struct FactorPanel {
  const matmul::Factor& factor;
  int first_line;
  int lines;

  __device__ void Stage(int first, int depth, float (&tile)[kSide][kTile + 1]) const {
    for (int i = threadIdx.x; i < kSide * kTile; i += kSide * kSide) {
      const int step = factor.lines_are_rows ? i % kSide : i / kTile;
      const int line = factor.lines_are_rows ? i / kSide : i % kTile;
      tile[step][line] = first + step < depth && line < lines ? At(line, first + step) : 0;
    }
  }
  __device__ float At(int line, int depth) const {
    return ReadAny(factor.data, factor.dtype, factor.Index(first_line + line, depth)) *
           factor.ScaleAt(first_line + line, depth);
  }
};

__global__ void __launch_bounds__(kSide* kSide) PortableMatmulKernel(const MatmulOperands op) {
  AwaitPreviousKernel();
  ForEachTile<kTile>(op, [&](const ResultTile& tile) {
    MultiplyPanels(FactorPanel{tile.a, tile.first_row, tile.rows},
                   FactorPanel{tile.b, tile.first_column, tile.columns}, tile.depth,
                   [&](int row, int column, float sum) { tile.Write(op, row, column, sum); });
  });
}

}  // namespace

cudaError_t PortableMatmul(const Queue& queue, const MatmulOperands& op) {
  constexpr int kBlocksEach = 8;
  return Launch(PortableMatmulKernel, queue,
                {dim3(kBlocksEach * queue.multiprocessors()), kSide * kSide}, op);
}

}  // namespace moe::cuda
