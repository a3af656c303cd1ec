// scaled_weight_grad. A thread takes a patch of one expert's result through that expert's blocks.

#include "ops/cpu/fp8/recipes.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cpu::highway {
namespace {

constexpr int64_t kGradientRows = 32 * kTileRows;
constexpr int64_t kGradientColumns = 4 * kMaxPanel;
// Strides are padded against clashes in the cache.
constexpr int64_t kLineStride = kScaleBlock + kMaxLanes;
constexpr int64_t kGradientStride = kGradientColumns + kMaxLanes;

struct GradientBuffers {
  float packed[kGradientColumns * kScaleBlock];  // [panel][step][column of the panel]
  float lines[kMaxPanel * kLineStride];          // A panel of x, or a strip of dy.
  float sums[kGradientRows * kGradientStride];   // [row][column]
};

struct GradientPatch {
  int64_t top, height, left, width;
};

// The first `steps` values of `count` lines of operand 0 or 1, from line `first` of a block on.
void DecodeLines(const Launch& op, int operand, int64_t block, int64_t first, int64_t count,
                 int64_t steps, float* lines) {
  const Tensor& codes = op.in(operand);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t line = block * codes.dims[1] + first + i;
    op.simd.decode(ElementAt(codes, line * kScaleBlock), codes.dtype,
                   FloatAt(op.in(3 + operand), line), lines + i * kLineStride,
                   RoundUp(steps, op.simd.lanes));
  }
}

void AddBlockToPatch(const Launch& op, const GradientPatch& patch, int64_t block, int64_t steps,
                     GradientBuffers& buffers) {
  const Simd& simd = op.simd;
  for (int64_t first = 0; first < patch.width; first += simd.panel) {
    const int64_t count = std::min<int64_t>(simd.panel, patch.width - first);
    const int64_t padded = RoundUp(count, simd.lanes);
    DecodeLines(op, 1, block, patch.left + first, count, steps, buffers.lines);
    // Nothing reads the padding's sums, but denormals in it would be slow.
    std::fill(buffers.lines + count * kLineStride, buffers.lines + padded * kLineStride, 0);
    simd.transpose(buffers.lines, kLineStride, buffers.packed + first * kScaleBlock, simd.panel,
                   padded, steps);
  }
  constexpr int64_t kStrip = kMaxPanel / kTileRows * kTileRows;
  for (int64_t first = 0; first < patch.height; first += kStrip) {
    const int64_t count = std::min(kStrip, patch.height - first);
    DecodeLines(op, 0, block, patch.top + first, count, steps, buffers.lines);
    simd.matrix_product({.rows = count,
                         .columns = patch.width,
                         .depth = steps,
                         .a = buffers.lines,
                         .a_row = kLineStride,
                         .a_step = 1,
                         .b = buffers.packed,
                         .b_step = simd.panel,
                         .b_panel = int64_t{simd.panel} * kScaleBlock,
                         .c = buffers.sums + first * kGradientStride,
                         .c_row = kGradientStride,
                         .accumulate = true});
  }
}

void ComputeScaledWeightGrad(const Launch& op) {
  const std::span<const int32_t> offsets = OffsetsOf(op);
  const int64_t experts = op.out().dims[0], rows = op.out().dims[1], columns = op.out().dims[2];
  auto* const first_block = static_cast<int64_t*>(op.shared());
  first_block[0] = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    first_block[expert + 1] = std::min(
        first_block[expert] + ScaleBlocks(offsets[expert + 1] - offsets[expert]), op.in(0).dims[0]);
  }

  const int64_t down = CeilDiv(rows, kGradientRows), across = CeilDiv(columns, kGradientColumns);
  op.pool.Run(experts * down * across, [&](int64_t task, int lane) {
    const int64_t expert = task / (down * across);
    const int64_t top = task / across % down * kGradientRows;
    const int64_t left = task % across * kGradientColumns;
    const GradientPatch patch{top, std::min(kGradientRows, rows - top), left,
                              std::min(kGradientColumns, columns - left)};
    auto& buffers = *reinterpret_cast<GradientBuffers*>(op.scratch(lane));
    for (int64_t i = 0; i < patch.height; ++i) {
      std::fill_n(buffers.sums + i * kGradientStride, RoundUp(patch.width, kMaxLanes), 0);
    }
    // The zeros that fill up the last block are passed over.
    int64_t steps = offsets[expert + 1] - offsets[expert];
    for (int64_t block = first_block[expert]; block < first_block[expert + 1]; ++block) {
      AddBlockToPatch(op, patch, block, std::min<int64_t>(steps, kScaleBlock), buffers);
      steps -= kScaleBlock;
    }
    for (int64_t i = 0; i < patch.height; ++i) {
      float* const sums = buffers.sums + i * kGradientStride;
      const int64_t index = (expert * rows + top + i) * columns + left;
      if (const Tensor& carry = op.in(5); carry.present()) {
        op.simd.add_scaled(sums, carry.as<const float>() + index, 1, patch.width);
      }
      op.Store(sums, op.out(), index, patch.width);
    }
  });
}

}  // namespace

Recipe ScaledWeightGrad(const Problem& problem) {
  return {sizeof(GradientBuffers) / sizeof(float), ComputeScaledWeightGrad,
          problem.inputs[2].dims[0] * int64_t{sizeof(int64_t)}};
}

}  // namespace moe::cpu::highway
