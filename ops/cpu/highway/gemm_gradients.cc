// The gradients of linear and grouped_gemm. In each the second factor already has the depth as its
// leading axis, so vectors run along the result's rows and no sum is transposed.

#include <array>
#include <span>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

// A packed slab of the second factor stays in the second cache, while the first factor passes
// through the first cache in strips.
constexpr int64_t kPatchRows = 384;
constexpr int64_t kPatchColumns = 256;
constexpr int64_t kPatchSlab = 256;
constexpr int64_t kStripRows = 8 * kTileRows;
// Strides are padded against clashes in the cache.
constexpr int64_t kPatchStride = kPatchColumns + kMaxLanes;
constexpr int64_t kStripStride = kPatchSlab + kMaxLanes;
constexpr int64_t kPatchesPerThread = 3;

struct PatchBuffers {
  float packed[kPatchColumns * (kPatchSlab + 1)];  // [panel][step][column of the panel]
  float unturned[kPatchSlab * kStripRows];         // [step][row]
  float strip[kStripRows * kStripStride];          // [row][step]
  float sums[kPatchRows * kPatchStride];           // [row][column]
};

// A tensor as a matrix with rows as long as its last axis.
struct Factor {
  const Tensor* tensor;
  int64_t first_row = 0;
  const int32_t* sources = nullptr;  // When set, row r is read from row sources[r].

  int64_t columns() const { return tensor->dims[tensor->dims.rank() - 1]; }
  int64_t IndexOf(int64_t row, int64_t column) const {
    return (sources == nullptr ? first_row + row : sources[first_row + row]) * columns() + column;
  }
  const std::byte* At(int64_t row, int64_t column) const {
    return ElementAt(*tensor, IndexOf(row, column));
  }
};

// Calls body(i, elements) for `columns` elements of each of the rows from `row` on.
template <typename Body>
void ForPieces(const Factor& factor, int64_t row, int64_t rows, int64_t column, int64_t columns,
               Body body) {
  constexpr int64_t kBytesAhead = 3072;
  const int64_t bytes = columns * SizeOf(factor.tensor->dtype);
  const int64_t ahead = std::min(rows, CeilDiv(kBytesAhead, bytes));
  for (int64_t i = -ahead; i < rows; ++i) {
    if (i + ahead < rows) PrefetchBytes(factor.At(row + i + ahead, column), bytes);
    if (i >= 0) body(i, factor.At(row + i, column));
  }
}

// One group's result = a b, or a' b if `turned`.
struct GroupProduct {
  Factor a, b, result;
  int64_t rows, depth;
  bool turned;
};

// The part of a result that one thread computes at a time.
struct Patch {
  int64_t first_row, rows, first_column, columns;
};

// Leaves the rows of the first factor from `first` on in buffers.strip.
void LoadStrip(const Simd& simd, const GroupProduct& product, int64_t first, int64_t rows,
               int64_t step, int64_t steps, PatchBuffers& buffers) {
  const DType dtype = product.a.tensor->dtype;
  if (!product.turned) {
    ForPieces(product.a, first, rows, step, steps, [&](int64_t i, const std::byte* piece) {
      simd.widen(piece, dtype, buffers.strip + i * kStripStride, steps);
    });
    return;
  }
  ForPieces(product.a, step, steps, first, rows, [&](int64_t k, const std::byte* piece) {
    simd.widen(piece, dtype, buffers.unturned + k * kStripRows, rows);
  });
  simd.transpose(buffers.unturned, kStripRows, buffers.strip, kStripStride, steps, rows);
}

// Each sum runs in the order of the depth, so its bits do not depend on how patches are cut.
void MultiplyPatch(const Simd& simd, const GroupProduct& product, const Patch& patch,
                   PatchBuffers& buffers) {
  if (product.depth == 0) std::fill_n(buffers.sums, patch.rows * kPatchStride, 0);
  const int64_t panel_floats = simd.panel * (kPatchSlab + 1);
  for (int64_t step = 0; step < product.depth; step += kPatchSlab) {
    const int64_t steps = std::min(kPatchSlab, product.depth - step);
    ForPieces(product.b, step, steps, patch.first_column, patch.columns,
              [&](int64_t k, const std::byte* piece) {
                simd.widen_to_panels(piece, product.b.tensor->dtype,
                                     buffers.packed + k * simd.panel, panel_floats, patch.columns);
              });
    for (int64_t first = 0; first < patch.rows; first += kStripRows) {
      const int64_t rows = std::min(kStripRows, patch.rows - first);
      LoadStrip(simd, product, patch.first_row + first, rows, step, steps, buffers);
      simd.matrix_product({.rows = rows,
                           .columns = patch.columns,
                           .depth = steps,
                           .a = buffers.strip,
                           .a_row = kStripStride,
                           .a_step = 1,
                           .b = buffers.packed,
                           .b_step = simd.panel,
                           .b_panel = panel_floats,
                           .c = buffers.sums + first * kPatchStride,
                           .c_row = kPatchStride,
                           .accumulate = step > 0});
    }
  }
}

// The size of the pieces, all about equal, of a `length` of which none may exceed `most`.
int64_t EvenPiece(int64_t length, int64_t most, int64_t grain) {
  return length == 0 ? grain : RoundUp(CeilDiv(length, CeilDiv(length, most)), grain);
}

// out() = scale * product_of(group) + carry for all groups, in one parallel region. `carry` is f32,
// and may be absent.
void RunGroupProducts(const Launch& op, int64_t groups, float scale, const Tensor& carry,
                      absl::FunctionRef<GroupProduct(int64_t group)> product_of) {
  const int64_t columns = Factor{&op.out()}.columns();
  auto* const first_task = static_cast<int64_t*>(op.shared());
  int64_t most_rows = kPatchRows, width = EvenPiece(columns, kPatchColumns, kMaxPanel);
  const auto count_tasks = [&] {
    first_task[0] = 0;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t down = CeilDiv(product_of(group).rows, most_rows);
      first_task[group + 1] = first_task[group] + down * CeilDiv(columns, width);
    }
    return first_task[groups];
  };
  // Smaller patches pack more often, so they shrink only until every thread has work.
  const int64_t wanted = kPatchesPerThread * (op.pool.threads() - 1);
  while (count_tasks() < wanted && most_rows > kStripRows) {
    if (most_rows >= width) {
      most_rows /= 2;
    } else {
      width = RoundUp(width / 2, kMaxPanel);
    }
  }

  const int64_t across = CeilDiv(columns, width);
  op.pool.Run(first_task[groups], [&](int64_t task, int lane) {
    const int64_t group = std::upper_bound(first_task, first_task + groups, task) - first_task - 1;
    const GroupProduct product = product_of(group);
    const int64_t height = EvenPiece(product.rows, most_rows, kTileRows);
    const int64_t row = (task - first_task[group]) / across * height;
    const int64_t column = (task - first_task[group]) % across * width;
    const Patch patch{row, std::min(height, product.rows - row), column,
                      std::min(width, columns - column)};
    auto& buffers = *reinterpret_cast<PatchBuffers*>(op.scratch(lane));
    MultiplyPatch(op.simd, product, patch, buffers);
    for (int64_t i = 0; i < patch.rows; ++i) {
      float* const sums = buffers.sums + i * kPatchStride;
      const int64_t index = product.result.IndexOf(row + i, column);
      if (scale != 1) op.simd.scale(sums, scale, patch.columns);
      if (carry.present()) {
        op.simd.add_scaled(sums, carry.as<const float>() + index, 1, patch.columns);
      }
      op.Store(sums, op.out(), index, patch.columns);
    }
  });
}

// The rows of out() in group g are those of in(0) times matrix g of in(1).
void InputGradients(const Launch& op, std::span<const int32_t> offsets, float scale) {
  const int64_t depth = op.in(0).dims[1];
  RunGroupProducts(op, std::ssize(offsets) - 1, scale, {}, [&](int64_t group) {
    return GroupProduct{.a = {&op.in(0), offsets[group]},
                        .b = {&op.in(1), group * depth},
                        .result = {&op.out(), offsets[group]},
                        .rows = offsets[group + 1] - offsets[group],
                        .depth = depth,
                        .turned = false};
  });
}

// Matrix g of out() is the rows of in(0) in group g, transposed, times those of in(1).
void WeightGradients(const Launch& op, std::span<const int32_t> offsets, float scale,
                     bool gathers_dy) {
  const int64_t rows = op.in(0).dims[1];
  const auto* sources = op.in(3).as<const int32_t>();
  RunGroupProducts(op, std::ssize(offsets) - 1, scale, op.in(4), [&](int64_t group) {
    return GroupProduct{.a = {&op.in(0), offsets[group], gathers_dy ? sources : nullptr},
                        .b = {&op.in(1), offsets[group], gathers_dy ? nullptr : sources},
                        .result = {&op.out(), group * rows},
                        .rows = rows,
                        .depth = offsets[group + 1] - offsets[group],
                        .turned = true};
  });
}

std::array<int32_t, 2> OneGroup(const Launch& op) {
  return {0, static_cast<int32_t>(op.in(0).rows().Live())};
}

Recipe PatchRecipe(int64_t offsets, std::function<void(const Launch&)> compute) {
  return {sizeof(PatchBuffers) / sizeof(float), std::move(compute),
          offsets * int64_t{sizeof(int64_t)}};
}

}  // namespace

Recipe GroupedInputGrad(const Problem& problem) {
  return PatchRecipe(problem.inputs[2].dims[0],
                     [](const Launch& op) { InputGradients(op, OffsetsOf(op), 1); });
}

Recipe GroupedWeightGrad(const Problem& problem) {
  const bool gathers_dy = problem.attributes.Bool("gathers_dy");
  return PatchRecipe(problem.inputs[2].dims[0],
                     [=](const Launch& op) { WeightGradients(op, OffsetsOf(op), 1, gathers_dy); });
}

Recipe LinearInputGrad(const Problem& problem) {
  const float scale = problem.attributes.Float("scale");
  return PatchRecipe(2, [=](const Launch& op) { InputGradients(op, OneGroup(op), scale); });
}

Recipe LinearWeightGrad(const Problem& problem) {
  const float scale = problem.attributes.Float("scale");
  return PatchRecipe(2, [=](const Launch& op) { WeightGradients(op, OneGroup(op), scale, false); });
}

}  // namespace moe::cpu::highway
