// The experts' products with grouped_matmul's epilogue: alpha, beta and C, in f32 or bf16.

#include "ops/cuda/kernels/hopper/launch.cuh"
#include "ops/cuda/matmul/launchers.h"

namespace moe::cuda {
namespace hopper {
namespace {

// Every tile is multiplied at the full N, which keeps this to one form of the main loop.
template <int kCluster>
struct FullRows : RaggedRows<kCluster> {
  using RaggedRows<kCluster>::RaggedRows;
  static constexpr int kLeastN = kMaxN;
};

template <typename T>
struct alignas(4 * sizeof(T)) Quad {
  T at[4];
};

template <typename T>
__device__ __forceinline__ float4 ReadQuad(const void* data, int64_t index) {
  const Quad<T> q = *reinterpret_cast<const Quad<T>*>(static_cast<const T*>(data) + index);
  return {q.at[0], q.at[1], q.at[2], q.at[3]};
}

template <typename T>
__device__ __forceinline__ void WriteQuad(void* data, int64_t index, const float4& v) {
  *reinterpret_cast<Quad<T>*>(static_cast<T*>(data) + index) = {T(v.x), T(v.y), T(v.z), T(v.w)};
}

// The sums pass through shared memory in squares of 64, and leave it four to a thread.
class Blend : public EpilogueBase {
 public:
  using EpilogueBase::EpilogueBase;

  template <int N>
  __device__ __forceinline__ void Write(const Product& p, const Sums<N>& sums,
                                        const Tile& tile) const {
    const Blending& to = p.blending;
    const auto factor = [&](const float* all) { return all == nullptr ? 1 : all[tile.expert]; };
    const float alpha = factor(to.alpha);
    const float beta = to.c == nullptr ? 0 : factor(to.beta);
#pragma unroll
    for (int square = 0; square < N / kSide; ++square) {
      if (square * kSide >= tile.rows.count) break;
      Synchronise();
#pragma unroll
      for (int i = 0; i < kSide / 2; ++i) {
        *Staged(i / 4 * 8 + SumColumn(i), 16 * (WarpIndex() % 4) + SumRow(i % 4)) =
            alpha * sums[square * kSide / 2 + i];
      }
      Synchronise();
      if (to.d_type == DType::kF32) {
        WriteSquare<float>(p, tile, square, beta);
      } else {
        WriteSquare<bf16>(p, tile, square, beta);
      }
    }
  }

 private:
  static constexpr int kSide = 64;
  static constexpr int kRowsAPass = 4 * kWarpgroup / kSide;
  static constexpr int kPasses = kSide / kRowsAPass;

  // The four rows that a warp writes at once are put in different banks.
  __device__ float* Staged(int row, int column) const {
    return reinterpret_cast<float*>(staging_) + row * kSide + (column ^ row / 2 % 4 * 8);
  }

  // All of C is asked for before any of D is written, since they may be one.
  template <typename T>
  __device__ __forceinline__ void WriteSquare(const Product& p, const Tile& tile, int square,
                                              float beta) const {
    const int own_row = threadIdx.x % kWarpgroup / 16, own_column = threadIdx.x % 16 * 4;
    const int row = square * kSide + own_row;
    const int column = tile.first_column + kSide * warpgroup_ + own_column;
    const int rows = column < p.columns ? tile.rows.count - row : 0;
    const int64_t first = (int64_t{tile.first_result_row} + row) * p.columns + column;
    const int64_t stride = int64_t{kRowsAPass} * p.columns;
    float4 c[kPasses] = {};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (beta == 0 || pass * kRowsAPass >= rows) continue;
      c[pass] = ReadQuad<T>(p.blending.c, first + pass * stride);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kRowsAPass >= rows) continue;
      const float4 s = *reinterpret_cast<float4*>(Staged(own_row + pass * kRowsAPass, own_column));
      WriteQuad<T>(p.blending.d, first + pass * stride,
                   {s.x + beta * c[pass].x, s.y + beta * c[pass].y, s.z + beta * c[pass].z,
                    s.w + beta * c[pass].w});
    }
  }
};

}  // namespace
}  // namespace hopper

cudaError_t HopperBlendedProduct(const Queue& queue, const Call& product,
                                 const MatmulOperands& op) {
  using namespace hopper;  // NOLINT(google-build-using-namespace)
  const Product p{.blending = {op.alpha, op.beta, op.c, op.d, op.d_type}};
  if (!op.a.lines_are_rows) {
    return LaunchProduct<RaggedDepth, RowColumns, OrderedColumns, Blend>(queue, product, p);
  }
  return op.b.lines_are_rows
             ? LaunchProduct<FullRows, WeightRows, OrderedRows<2>, Blend>(queue, product, p)
             : LaunchProduct<FullRows, WeightColumns, OrderedRows<2>, Blend>(queue, product, p);
}

}  // namespace moe::cuda
