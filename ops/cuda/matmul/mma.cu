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

template <typename T>
using Vector = Packed<T, kVector>;

// Up to 8 elements from (row, column) of a stored matrix, with zeros after them, from any address.
// A scale that changes along the depth cannot wait for the sums, and is applied here.
template <typename T>
__device__ __noinline__ void Gather(const matmul::Factor f, int row, int column, int count,
                                    Vector<T>* target) {
  const int64_t first = row * f.columns + column;
  Vector<T> values{};
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (i >= count) continue;
    if (f.element_bytes == sizeof(T)) {
      values.at[i] = reinterpret_cast<const T*>(f.data)[first + i];
    } else {
      const float scale =
          f.SharesAlongDepth() ? 1 : f.scales[f.scaling.Index(row, column + i, f.columns)];
      values.at[i] = scale * ReadAny(f.data, f.dtype, first + i);
    }
  }
  *target = values;
}

// The 8 codes in the first half of `vector` become its values.
template <typename T>
__device__ __forceinline__ void WidenInPlace(Vector<T>* vector, DType fp8, float scale) {
  const uint2 codes = *reinterpret_cast<const uint2*>(vector);
  uint32_t pairs[kVector / 2];
#pragma unroll
  for (int i = 0; i < kVector / 2; ++i) {
    const uint16_t two = (i < 2 ? codes.x : codes.y) >> i % 2 * 16;
    const __half2_raw halves = fp8 == DType::kE4M3 ? __nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3)
                                                   : __nv_cvt_fp8x2_to_halfraw2(two, __NV_E5M2);
    if constexpr (std::is_same_v<T, bf16>) {
      const float2 floats = __half22float2(halves);
      pairs[i] = PackBf16(scale * floats.x, scale * floats.y);
    } else {
      pairs[i] = halves.x | uint32_t{halves.y} << 16;
    }
  }
  *reinterpret_cast<uint4*>(vector) = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

// A factor's share of a stage, which keeps the layout that it has in memory.
template <typename T>
struct StagedFactor {
  const matmul::Factor& f;
  char* memory;
  int first_line, lines;  // `lines` and `depths` reach to the group's edges.
  int first_depth, depths;

  // Starts the copies.
  __device__ void Fill() const {
    if (!CopiesWhole()) {
      ForOwnVectors([&](Vector<T>* target, int64_t /*index*/, int row, int column, int count) {
        Gather<T>(f, row, column, count, target);
      });
    } else if (f.element_bytes == sizeof(T)) {
      ForOwnVectors([&](Vector<T>* target, int64_t index, int /*row*/, int /*column*/, int count) {
        CopyAsync(SharedAddress(target), f.data + index * sizeof(T), count > 0);
      });
    } else {
      ForOwnVectors([&](Vector<T>* target, int64_t index, int /*row*/, int /*column*/, int count) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(SharedAddress(target)),
                     "l"(f.data + index), "r"(count > 0 ? 8 : 0)
                     : "memory");
      });
    }
  }

  // When this thread's copies have landed.
  __device__ void Widen() const {
    if (f.element_bytes == sizeof(T) || !CopiesWhole()) return;
    ForOwnVectors([&](Vector<T>* vector, int64_t /*index*/, int row, int column, int count) {
      const bool scaled = !f.SharesAlongDepth() && count > 0;
      WidenInPlace(vector, f.dtype, scaled ? f.scales[f.scaling.Index(row, column, f.columns)] : 1);
    });
  }

  // Of 16 lines and 16 depths, as the operands a and b of Mma.
  __device__ Fragment AsLeft(int down, int deep) const {
    if (f.lines_are_rows) return SharedTile<kDepth>{SharedAddress(memory)}.AsLeft(down, deep);
    const Fragment turned = AsRight(down, deep);
    return {turned.at[0], turned.at[2], turned.at[1], turned.at[3]};
  }
  __device__ Fragment AsRight(int down, int deep) const {
    const uint32_t address = SharedAddress(memory);
    return f.lines_are_rows ? SharedTile<kDepth>{address}.AsRight(down, deep)
                            : SharedTile<kLines>{address}.AsRightTransposed(deep, down);
  }

  // Whether each vector is aligned, is all inside or all outside, and needs at most one scale.
  __device__ bool CopiesWhole() const {
    return f.columns % kVector == 0 &&
           (reinterpret_cast<uintptr_t>(f.data) & (kVector * f.element_bytes - 1)) == 0 &&
           (f.SharesAlongDepth() || f.scaling.column_shift > 0);
  }

  // Calls body(vector, its index, row and column in the stored matrix, what is left of that row).
  template <typename Body>
  __device__ __forceinline__ void ForOwnVectors(Body body) const {
    if (f.lines_are_rows) {
      ForVectorsOf<kLines, kDepth>(first_line, lines, first_depth, depths, body);
    } else {
      ForVectorsOf<kDepth, kLines>(first_depth, depths, first_line, lines, body);
    }
  }

  template <int kRows, int kColumns, typename Body>
  __device__ __forceinline__ void ForVectorsOf(int first_row, int rows, int first_column,
                                               int columns, Body body) const {
    constexpr int kVectors = kColumns / kVector, kRowsAPass = kThreads / kVectors;
    const int top = threadIdx.x / kVectors, vector = threadIdx.x % kVectors;
    const int column = first_column + vector * kVector;
    // Each pass is a multiple of 8 rows further down, so it has the same swizzle.
    auto* target = reinterpret_cast<Vector<T>*>(memory) + top * kVectors + (vector ^ top % 8);
    int64_t index = (first_row + top) * f.columns + column;
#pragma unroll
    for (int pass = 0; pass < kRows / kRowsAPass; ++pass) {
      const int row = top + pass * kRowsAPass;
      body(target, index, first_row + row, column, row < rows ? columns - vector * kVector : 0);
      target += kThreads;
      index += kRowsAPass * f.columns;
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

// Adds `part` to the sums, and clears it. It is a product of codes whose scales are those at
// `depth`.
__device__ __forceinline__ void MoveScaled(WarpSums& sums, WarpSums& part, const ResultTile& tile,
                                           int depth) {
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
      part[r / 2][j / 2][i] = 0;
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

template <typename T, bool kFp8>
__global__ void __launch_bounds__(kThreads, kFp8 ? 1 : 2) MmaMatmulKernel(const MatmulOperands op) {
  extern __shared__ __align__(128) char shared[];
  AwaitPreviousKernel();
  ForEachTile<kLines>(op, [&](const ResultTile& tile) {
    const int steps = CeilDiv(tile.depth, kDepth);
    const auto stage = [&](int step) { return shared + step % kStages * 2 * kFactorBytes; };
    const auto a = [&](int step) {
      const int k = step * kDepth;
      return StagedFactor<T>{tile.a, stage(step), tile.first_row, tile.rows, k, tile.depth - k};
    };
    const auto b = [&](int step) {
      const int k = step * kDepth;
      return StagedFactor<T>{
          tile.b, stage(step) + kFactorBytes, tile.first_column, tile.columns, k, tile.depth - k};
    };
    WarpSums sums = {};
    WarpSums part = {};
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
      AwaitCopies<kStages - 2>();
      if (kFp8 && step >= 0) {
        a(step).Widen();
        b(step).Widen();
      }
      __syncthreads();
      if (const int ahead = step + kStages - 1; ahead < steps) {
        a(ahead).Fill();
        b(ahead).Fill();
      }
      CommitCopies();
      if (step < 0) continue;
      MultiplyStage(kFp8 ? part : sums, a(step), b(step));
      if (kFp8 && ((step + 1) * kDepth % matmul::kScaleBlock == 0 || step + 1 == steps)) {
        MoveScaled(sums, part, tile, step * kDepth);
      }
    }
    WriteSums(op, tile, sums, reinterpret_cast<float*>(shared));
  });
}

template <typename T>
cudaError_t LaunchMma(const Queue& queue, const MatmulOperands& op) {
  const bool fp8 = IsFp8(op.a.dtype) || IsFp8(op.b.dtype);
  return Launch(fp8 ? MmaMatmulKernel<T, true> : MmaMatmulKernel<T, false>, queue,
                {dim3(2 * queue.multiprocessors()), kThreads, kStages * 2 * kFactorBytes}, op);
}

}  // namespace

cudaError_t MmaMatmul(const Queue& queue, const MatmulOperands& op) {
  // Codes become f16 soonest, but a value that is scaled as it loads needs the range of bf16.
  const bool half = op.a.dtype != DType::kBF16 && op.b.dtype != DType::kBF16 &&
                    op.a.SharesAlongDepth() && op.b.SharesAlongDepth();
  return half ? LaunchMma<__half>(queue, op) : LaunchMma<bf16>(queue, op);
}

}  // namespace moe::cuda
