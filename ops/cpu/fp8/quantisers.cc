// The quantisers, and the amax of each expert.

#include "ops/cpu/fp8/recipes.h"
#include "ops/defs/fp8/row_groups.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cpu::highway {
namespace {

// Padded against clashes in the cache.
constexpr int64_t kSquareStride = kScaleBlock + kMaxLanes;
constexpr int64_t kSquareFloats = kScaleBlock * kSquareStride;

float ScaleGivenTo(const Tensor& expert_scales, int64_t expert) {
  return expert_scales.present() ? FloatAt(expert_scales, expert) : 0;
}

int64_t BlockLength(int64_t first, int64_t end) {
  return std::min<int64_t>(kScaleBlock, end - first);
}

// Block `block` of quantise_columns, for the columns from `left` on.
void QuantiseColumnSquare(const Launch& op, const RowGroups& groups, int group, int64_t first_row,
                          int64_t block, int64_t left, float* square) {
  const int64_t columns = op.in(0).columns();
  const int64_t height = BlockLength(first_row, groups.FirstRow(group + 1));
  const int64_t width = BlockLength(left, columns);
  float* const turned = square + kSquareFloats;
  for (int64_t i = 0; i < height; ++i) {
    op.Load(op.in(0), groups.SourceOf(first_row + i) * columns + left, square + i * kSquareStride,
            width);
  }
  op.simd.transpose(square, kSquareStride, turned, kSquareStride, height, width);
  for (int64_t k = 0; k < width; ++k) {
    const int64_t line = block * columns + left + k;
    float* const values = turned + k * kSquareStride;
    std::byte* const codes = ElementAt(op.out(), line * kScaleBlock);
    const int64_t whole = RoundUp(height, op.simd.lanes);
    std::fill(values + height, values + whole, 0);
    op.out(1).as<float>()[line] =
        QuantiseRun(op.simd, values, whole, ScaleGivenTo(op.in(3), group), op.out().dtype, codes);
    std::fill(codes + whole, codes + kScaleBlock, std::byte{0});
  }
}

// The block of quantise_weights that has scale number `block`.
void QuantiseWeightSquare(const Launch& op, bool transposed, int64_t block, float* square) {
  const Dims& blocks = op.out(1).dims;
  const int64_t expert = block / blocks.Count(1);
  // Of the results.
  const int64_t rows = op.out().dims[1], columns = op.out().dims[2];
  const int64_t top = block / blocks[2] % blocks[1] * kScaleBlock;
  const int64_t left = block % blocks[2] * kScaleBlock;
  const int64_t height = BlockLength(top, rows), width = BlockLength(left, columns);
  const int64_t first = expert * rows * columns;
  if (transposed) {
    float* const unturned = square + kSquareFloats;
    for (int64_t j = 0; j < width; ++j) {
      op.Load(op.in(0), first + (left + j) * rows + top, unturned + j * kSquareStride, height);
    }
    op.simd.transpose(unturned, kSquareStride, square, kSquareStride, width, height);
  } else {
    for (int64_t i = 0; i < height; ++i) {
      op.Load(op.in(0), first + (top + i) * columns + left, square + i * kSquareStride, width);
    }
  }

  float scale = ScaleGivenTo(op.in(1), expert);
  if (!(scale > 0)) {
    float amax = 0;
    for (int64_t i = 0; i < height; ++i) {
      amax = std::max(amax, op.simd.amax(square + i * kSquareStride, width));
    }
    scale = ScaleOf(amax, DType::kE4M3);
  }
  op.out(1).as<float>()[block] = scale;
  for (int64_t i = 0; i < height; ++i) {
    op.simd.encode(square + i * kSquareStride, ReciprocalOf(scale), DType::kE4M3,
                   ElementAt(op.out(), first + (top + i) * columns + left), width);
  }
}

}  // namespace

float QuantiseRun(const Simd& simd, const float* values, int64_t count, float given, DType format,
                  std::byte* codes) {
  const float scale = given > 0 ? given : ScaleOf(simd.amax(values, count), format);
  simd.encode(values, ReciprocalOf(scale), format, codes, count);
  return scale;
}

Recipe QuantiseRows(const Problem& problem) {
  const int64_t columns = problem.inputs[0].columns();
  return {columns, [columns](const Launch& op) {
            const Tensor& given = op.in(3);
            const RowGroups groups = RowGroups::Of(op.call, given.present() ? given.dims[0] : 1);
            const int64_t begin = groups.FirstRow(0), end = groups.FirstRow(groups.count);
            op.ForRows(end - begin, columns, [&](int64_t index, float* values) {
              const int64_t row = begin + index;
              const float scale = given.present() ? FloatAt(given, groups.GroupOf(row)) : 0;
              float* scales = op.out(1).as<float>() + row * ScaleBlocks(columns);
              op.Load(op.in(0), groups.SourceOf(row) * columns, values, columns);
              for (int64_t first = 0; first < columns; first += kScaleBlock) {
                *scales++ = QuantiseRun(op.simd, values + first, BlockLength(first, columns), scale,
                                        op.out().dtype, ElementAt(op.out(), row * columns + first));
              }
            });
          }};
}

Recipe QuantiseColumns(const Problem& problem) {
  struct Block {
    int64_t first_row;
    int group;
  };
  const int64_t equal_groups = problem.attributes.Int("groups");
  const auto compute = [equal_groups](const Launch& op) {
    const RowGroups groups = RowGroups::Of(op.call, equal_groups);
    auto* const blocks = static_cast<Block*>(op.shared());
    int64_t count = 0;
    for (int group = 0; group < groups.count; ++group) {
      for (int64_t row = groups.FirstRow(group);
           row < groups.FirstRow(group + 1) && count < op.out().dims[0]; row += kScaleBlock) {
        blocks[count++] = {row, group};
      }
    }
    const int64_t across = ScaleBlocks(op.in(0).columns());
    op.pool.Run(count * across, [&](int64_t task, int lane) {
      const Block& block = blocks[task / across];
      QuantiseColumnSquare(op, groups, block.group, block.first_row, task / across,
                           task % across * kScaleBlock, op.scratch(lane));
    });
  };
  return {2 * kSquareFloats, compute, problem.outputs[0].dims[0] * int64_t{sizeof(Block)}};
}

Recipe QuantiseWeights(const Problem& problem) {
  const bool transposed = problem.attributes.Bool("transposed");
  return {2 * kSquareFloats, [transposed](const Launch& op) {
            op.pool.Run(op.out(1).dims.Count(), [&](int64_t block, int lane) {
              QuantiseWeightSquare(op, transposed, block, op.scratch(lane));
            });
          }};
}

Recipe ExpertAmax(const Problem& problem) {
  const Dims& dims = problem.inputs[0].dims;
  const int64_t columns = dims[dims.rank() - 1];
  const int64_t equal_groups = problem.attributes.Int("groups");
  return {columns, [=](const Launch& op) {
            const RowGroups groups = RowGroups::Of(op.call, equal_groups);
            op.pool.Run(groups.count, [&](int64_t task, int lane) {
              const int group = static_cast<int>(task);
              float amax = 0;
              for (int64_t row = groups.FirstRow(group); row < groups.FirstRow(group + 1); ++row) {
                op.Load(op.in(0), groups.SourceOf(row) * columns, op.scratch(lane), columns);
                amax = std::max(amax, op.simd.amax(op.scratch(lane), columns));
              }
              op.out().as<float>()[group] = amax;
            });
          }};
}

}  // namespace moe::cpu::highway
