// Any sizes and transposes on the tensor cores of any GPU from sm_80 on, in f16 or bf16. Both hold
// every FP8 code exactly, so FP8 is widened as it loads, and its scales multiply the sums.

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiles.cuh"
#include "ops/cuda/matmul/tiles.cuh"

namespace moe::cuda {
namespace {

// The warps lie two down by four across.
constexpr int kThreads = 8 * kWarp;
constexpr int kLines = kMmaMatmulTile;
constexpr int kDown = kLines / 2 / 16;
constexpr int kAcross = kLines / 4 / 8;
constexpr int kDepth = 64;
constexpr int kStages = 3;
constexpr int kFactorBytes = kLines * kDepth * sizeof(bf16);

using WarpSums = float[kDown][kAcross][4];

template <typename T>
__device__ __forceinline__ void MmaOf(float (&sums)[4], const Fragment& a, const Fragment& b,
                                      int side) {
  if constexpr (std::is_same_v<T, bf16>) {
    Mma(sums, a, b, side);
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * side]),
          "r"(b.at[2 * side + 1]));
  }
}

// Up to 8 elements from (row, column) of a stored matrix, with zeros after them. A scale that
// changes along the depth cannot wait for the sums, and is applied here.
template <typename T>
__device__ __noinline__ uint4 Gather(const matmul::Factor f, int row, int column, int count) {
  const std::byte* source = f.data + (row * f.columns + column) * f.element_bytes;
  Packed<T, kVector> values{};
  if (f.element_bytes == sizeof(T)) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if (i < count) values.at[i] = reinterpret_cast<const T*>(source)[i];
    }
    return reinterpret_cast<const uint4&>(values);
  }
  uint64_t codes = 0;
  if (count >= kVector && reinterpret_cast<uintptr_t>(source) % sizeof codes == 0) {
    codes = *reinterpret_cast<const uint64_t*>(source);
  } else {
    for (int i = 0; i < min(count, kVector); ++i)
      codes |= static_cast<uint64_t>(source[i]) << 8 * i;
  }
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const uint8_t code = codes >> 8 * i;
    float value = __half(f.dtype == DType::kE4M3 ? __nv_cvt_fp8_to_halfraw(code, __NV_E4M3)
                                                 : __nv_cvt_fp8_to_halfraw(code, __NV_E5M2));
    if (!f.SharesAlongDepth() && i < count) {
      value *= f.scales[f.scaling.Index(row, column + i, f.columns)];
    }
    values.at[i] = value;
  }
  return reinterpret_cast<const uint4&>(values);
}

// A factor's share of a stage, which keeps the layout that it has in memory.
template <typename T>
struct StagedFactor {
  const matmul::Factor& f;
  uint32_t address;

  __device__ void Fill(int first_line, int lines, int first_depth, int depths) const {
    if (f.lines_are_rows) {
      FillBlock<kLines, kDepth>(first_line, lines, first_depth, depths);
    } else {
      FillBlock<kDepth, kLines>(first_depth, depths, first_line, lines);
    }
  }

  // Of 16 lines and 16 depths, as the operands a and b of Mma.
  __device__ Fragment AsLeft(int lines, int depths) const {
    if (f.lines_are_rows) return SharedTile<kDepth>{address}.AsLeft(lines, depths);
    const Fragment turned = AsRight(lines, depths);
    return {turned.at[0], turned.at[2], turned.at[1], turned.at[3]};
  }
  __device__ Fragment AsRight(int lines, int depths) const {
    return f.lines_are_rows ? SharedTile<kDepth>{address}.AsRight(lines, depths)
                            : SharedTile<kLines>{address}.AsRightTransposed(depths, lines);
  }

  template <int kRows, int kColumns>
  __device__ void FillBlock(int first_row, int rows, int first_column, int columns) const {
    using Tile = SharedTile<kColumns>;
    const Tile tile{address};
    if (f.element_bytes == sizeof(T) && f.columns % kVector == 0 &&
        reinterpret_cast<uintptr_t>(f.data) % 16 == 0) {
      const bf16* start = reinterpret_cast<const bf16*>(f.data) + first_row * f.columns;
      tile.template Fill<kRows, kThreads>(threadIdx.x, start + first_column, f.columns, rows,
                                          columns);
      return;
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < kRows * Tile::kVectors; i += kThreads) {
      const int row = i / Tile::kVectors, column = i % Tile::kVectors * kVector;
      uint4 v{};
      if (row < rows && column < columns) {
        v = Gather<T>(f, first_row + row, first_column + column, columns - column);
      }
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(tile.At(row, column / kVector)),
                   "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                   : "memory");
    }
  }
};

// Where element i of a lane's block (m, n) of sums lies in the tile.
__device__ int RowOfSum(int m, int i) { return 16 * (WarpIndex() / 4 * kDown + m) + SumRow(i); }
__device__ int ColumnOfSum(int n, int i) {
  return 8 * (WarpIndex() % 4 * kAcross + n) + SumColumn(i);
}

template <typename T>
__device__ __forceinline__ void MultiplyStage(WarpSums& sums, const StagedFactor<T>& a,
                                              const StagedFactor<T>& b) {
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    Fragment left[kDown];
#pragma unroll
    for (int m = 0; m < kDown; ++m) left[m] = a.AsLeft(WarpIndex() / 4 * kDown + m, k);
#pragma unroll
    for (int n = 0; n < kAcross; n += 2) {
      const Fragment right = b.AsRight((WarpIndex() % 4 * kAcross + n) / 2, k);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        MmaOf<T>(sums[m][n], left[m], right, 0);
        MmaOf<T>(sums[m][n + 1], left[m], right, 1);
      }
    }
  }
}

// sums += part, which is the product of the codes from `depth` on, times their scales.
__device__ __forceinline__ void AddScaled(WarpSums& sums, const WarpSums& part,
                                          const ResultTile& tile, int depth) {
  const auto scale = [&](const matmul::Factor& f, int first, int line, int lines) {
    return f.SharesAlongDepth() && line < lines ? f.ScaleAt(first + line, depth) : 1;
  };
  float of_column[kAcross][2];
#pragma unroll
  for (int j = 0; j < 2 * kAcross; ++j) {
    of_column[j / 2][j % 2] =
        scale(tile.b, tile.first_column, ColumnOfSum(j / 2, j % 2), tile.columns);
  }
#pragma unroll
  for (int r = 0; r < 2 * kDown; ++r) {
    const float of_row = scale(tile.a, tile.first_row, RowOfSum(r / 2, r % 2 * 2), tile.rows);
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      const int i = r % 2 * 2 + j % 2;
      sums[r / 2][j / 2][i] += part[r / 2][j / 2][i] * of_row * of_column[j / 2][j % 2];
    }
  }
}

// The sums leave through shared memory, so that a warp writes consecutive elements.
__device__ __forceinline__ void WriteSums(const MatmulOperands& op, const ResultTile& tile,
                                          const WarpSums& sums, float* staged) {
  constexpr int kStride = kLines + 8;
  static_assert(kLines * kStride * sizeof(float) <= kStages * 2 * kFactorBytes);
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kDown * kAcross * 2; ++j) {
    const int m = j / (2 * kAcross), n = j / 2 % kAcross, i = j % 2 * 2;
    *reinterpret_cast<float2*>(staged + RowOfSum(m, i) * kStride + ColumnOfSum(n, i)) = {
        sums[m][n][i], sums[m][n][i + 1]};
  }
  __syncthreads();
  const int column = threadIdx.x % kLines;
  const int rows = column < tile.columns ? min(tile.rows, kLines) : 0;
#pragma unroll 2
  for (int row = threadIdx.x / kLines; row < rows; row += kThreads / kLines) {
    tile.Write(op, row, column, staged[row * kStride + column]);
  }
  __syncthreads();
}

template <typename T, bool kScaled>
__global__ void __launch_bounds__(kThreads, kScaled ? 1 : 2)
    MmaMatmulKernel(const MatmulOperands op) {
  extern __shared__ __align__(128) char shared[];
  AwaitPreviousKernel();
  ForEachTile<kLines>(op, [&](const ResultTile& tile) {
    const int steps = CeilDiv(tile.depth, kDepth);
    const auto staged = [&](const matmul::Factor& f, int step, int side) {
      return StagedFactor<T>{f, SharedAddress(shared) + (step % kStages * 2 + side) * kFactorBytes};
    };
    WarpSums sums = {};
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      AwaitCopies<kStages - 2>();
      __syncthreads();
      if (const int ahead = step + kStages - 1; ahead < steps) {
        const int k = ahead * kDepth;
        staged(tile.a, ahead, 0).Fill(tile.first_row, tile.rows, k, tile.depth - k);
        staged(tile.b, ahead, 1).Fill(tile.first_column, tile.columns, k, tile.depth - k);
      }
      CommitCopies();
      if (step < 0) continue;
      WarpSums part = {};
      MultiplyStage(kScaled ? part : sums, staged(tile.a, step, 0), staged(tile.b, step, 1));
      if constexpr (kScaled) AddScaled(sums, part, tile, step * kDepth);
    }
    WriteSums(op, tile, sums, reinterpret_cast<float*>(shared));
  });
}

template <typename T>
cudaError_t LaunchMma(const Queue& queue, const MatmulOperands& op) {
  const bool scaled = op.a.scales != nullptr || op.b.scales != nullptr;
  return Launch(scaled ? MmaMatmulKernel<T, true> : MmaMatmulKernel<T, false>, queue,
                {dim3(2 * queue.multiprocessors()), kThreads, kStages * 2 * kFactorBytes}, op);
}

}  // namespace

cudaError_t MmaMatmul(const Queue& queue, const MatmulOperands& op) {
  const bool half = op.a.dtype == DType::kF16 || op.b.dtype == DType::kF16;
  return half ? LaunchMma<__half>(queue, op) : LaunchMma<bf16>(queue, op);
}

}  // namespace moe::cuda
