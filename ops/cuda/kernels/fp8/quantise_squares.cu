// quantise_columns and quantise_weights. A block holds a square of 128 x 128 values in registers,
// 16 rows of 8 columns in each thread, so a thread has whole vectors of codes along both axes.

#include "ops/cuda/kernels/fp8/codes.cuh"
#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/defs/fp8/row_groups.h"

namespace moe::cuda {
namespace {

constexpr int kPatchRows = 16;
constexpr int kLanesAColumn = kScaleBlock / kPatchRows;
constexpr int kSquareThreads = kLanesAColumn * kScaleBlock / kVector;

// One thread's part of the square.
struct Patch {
  static __device__ int FirstRow() { return threadIdx.x % kLanesAColumn * kPatchRows; }
  static __device__ int FirstColumn() { return threadIdx.x / kLanesAColumn * kVector; }

  // Row i of the square starts at x[start_of(i)]. All beyond `height` and `width` is 0.
  template <typename R, typename StartOf>
  __device__ __forceinline__ void Load(const void* x, int height, int width, StartOf start_of) {
    int64_t starts[kPatchRows];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) starts[i] = start_of(min(FirstRow() + i, height - 1));
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      rows[i] = LoadSome<R>(x, starts[i] + FirstColumn(),
                            FirstRow() + i < height ? width - FirstColumn() : 0);
    }
  }

  __device__ __forceinline__ uint4 ColumnCodes(int j, float reciprocal, DType format) const {
    const auto four = [&](int i) {
      return PackCodes(rows[i].at[j] * reciprocal, rows[i + 1].at[j] * reciprocal,
                       rows[i + 2].at[j] * reciprocal, rows[i + 3].at[j] * reciprocal, format);
    };
    return {four(0), four(4), four(8), four(12)};
  }

  Floats<kVector> rows[kPatchRows];
};

struct SquareOperands {
  const void* x;
  const float* expert_scales;
  uint8_t* codes;
  float* scales;
  int columns;  // Of x.
};

struct GroupSpans {
  RowGroups groups;

  __device__ RowSpan operator()(int group) const {
    const int first = groups.FirstRow(group);
    return {first, static_cast<int>(groups.FirstRow(group + 1)) - first};
  }
};

template <typename R>
__global__ void __launch_bounds__(kSquareThreads)
    QuantiseColumnsKernel(SquareOperands o, RowGroups groups, DType format) {
  AwaitPreviousKernel();
  const int across = ScaleBlocks(o.columns);
  const int block = blockIdx.x / across;
  const int left = blockIdx.x % across * kScaleBlock;
  Group group;
  if (!GroupCursor(GroupSpans{groups}, groups.count, kScaleBlock).Seek(block, group)) return;
  const RowSpan rows = group.RowsOf(block, kScaleBlock);
  const float given = o.expert_scales != nullptr ? o.expert_scales[group.index] : 0;

  Patch patch;
  patch.Load<R>(o.x, rows.count, o.columns - left,
                [&](int i) { return groups.SourceOf(rows.first + i) * o.columns + left; });
#pragma unroll
  for (int j = 0; j < kVector; ++j) {
    float amax = 0;
#pragma unroll
    for (const Floats<kVector>& row : patch.rows) amax = RaiseAmax(amax, row.at[j]);
    amax = WarpReduce<Largest>(amax, kLanesAColumn);
    const float scale = given > 0 ? given : ScaleOf(amax, format);
    const int column = left + Patch::FirstColumn() + j;
    if (column >= o.columns) continue;
    const int64_t line = int64_t{block} * o.columns + column;
    *reinterpret_cast<uint4*>(o.codes + line * kScaleBlock + Patch::FirstRow()) =
        patch.ColumnCodes(j, ReciprocalOf(scale), format);
    if (Patch::FirstRow() == 0) o.scales[line] = scale;
  }
}

// Each expert has `rows` rows.
template <typename R>
__global__ void __launch_bounds__(kSquareThreads)
    QuantiseWeightsKernel(SquareOperands o, int rows, bool transposed) {
  AwaitPreviousKernel();
  const int across = ScaleBlocks(o.columns), down = ScaleBlocks(rows);
  const int64_t expert = blockIdx.x / (across * down);
  const int block_row = blockIdx.x / across % down, block_column = blockIdx.x % across;
  const int top = block_row * kScaleBlock, left = block_column * kScaleBlock;
  const float given = o.expert_scales != nullptr ? o.expert_scales[expert] : 0;

  Patch patch;
  patch.Load<R>(o.x, rows - top, o.columns - left,
                [&](int i) { return (expert * rows + top + i) * o.columns + left; });
  float amax = 0;
#pragma unroll
  for (const Floats<kVector>& row : patch.rows) amax = AmaxOf(row, amax);
  const float scale = given > 0 ? given : ScaleOf(BlockReduce<Largest>(amax), DType::kE4M3);
  if (threadIdx.x == 0) {
    o.scales[transposed ? (expert * across + block_column) * down + block_row : blockIdx.x] = scale;
  }

  const float reciprocal = ReciprocalOf(scale);
  const int row = top + Patch::FirstRow(), column = left + Patch::FirstColumn();
  if (transposed) {
#pragma unroll
    for (int j = 0; j < kVector; ++j) {
      StoreSome(o.codes + (expert * o.columns + column + j) * rows + row,
                patch.ColumnCodes(j, reciprocal, DType::kE4M3),
                column + j < o.columns ? rows - row : 0, rows % kPatchRows == 0);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      StoreSome(o.codes + (expert * rows + row + i) * o.columns + column,
                CodesOf(patch.rows[i], reciprocal, DType::kE4M3),
                row + i < rows ? o.columns - column : 0, R::kLength == kVector);
    }
  }
}

SquareOperands SquareOperandsOf(const Call& call, int expert_scales) {
  const Tensor& x = call.inputs[0];
  return {x.data, call.inputs[expert_scales].as<float>(), call.outputs[0].as<uint8_t>(),
          call.outputs[1].as<float>(), static_cast<int>(x.dims[x.dims.rank() - 1])};
}

}  // namespace

cudaError_t QuantiseColumns(const Queue& queue, const Call& call, int equal_groups) {
  const SquareOperands operands = SquareOperandsOf(call, 3);
  const Tensor& codes = call.outputs[0];
  const auto kernel = WithRun(call.inputs[0].dtype, operands.columns,
                              []<typename R>(R) { return QuantiseColumnsKernel<R>; });
  return Launch(kernel, queue,
                {dim3(codes.dims[0] * ScaleBlocks(operands.columns)), kSquareThreads}, operands,
                RowGroups::Of(call, equal_groups), codes.dtype);
}

cudaError_t QuantiseWeights(const Queue& queue, const Call& call, bool transposed) {
  const SquareOperands operands = SquareOperandsOf(call, 1);
  const Tensor& weights = call.inputs[0];
  const auto kernel = WithRun(weights.dtype, operands.columns,
                              []<typename R>(R) { return QuantiseWeightsKernel<R>; });
  return Launch(kernel, queue, {dim3(call.outputs[1].dims.Count()), kSquareThreads}, operands,
                static_cast<int>(weights.dims[1]), transposed);
}

}  // namespace moe::cuda
