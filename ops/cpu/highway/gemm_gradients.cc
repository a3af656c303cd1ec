// The gradients of linear and grouped_gemm: how each group's product is cut into patches.

#include <array>
#include <span>

#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/highway/patch.h"

namespace moe::cpu::highway {
namespace {

constexpr int64_t kPatchesPerThread = 3;

int64_t LastAxisOf(const Tensor& tensor) { return tensor.dims[tensor.dims.rank() - 1]; }

enum class Lines { kRows, kColumns };

// The rows of a tensor from `first` on, each as long as its last axis. With `sources`, row r is
// read from row sources[r].
PatchFactor FactorFrom(const Tensor& tensor, int64_t first, Lines lines,
                       const int32_t* sources = nullptr) {
  return {{.data = ElementAt(tensor, sources ? 0 : first * LastAxisOf(tensor)),
           .dtype = tensor.dtype,
           .element_bytes = static_cast<int>(SizeOf(tensor.dtype)),
           .lines_are_rows = lines == Lines::kRows,
           .columns = LastAxisOf(tensor)},
          sources ? sources + first : nullptr};
}

// One group's part of the result.
struct GroupProduct {
  PatchFactor a, b;
  int64_t first_row, rows, depth;
};

// The size of the pieces, all about equal, of a `length` of which none may exceed `most`.
int64_t EvenPiece(int64_t length, int64_t most, int64_t grain) {
  return length == 0 ? grain : RoundUp(CeilDiv(length, CeilDiv(length, most)), grain);
}

// out() = scale * product_of(group) + carry for all groups, in one parallel region. `carry` is f32,
// and may be absent.
void RunGroupProducts(const Launch& op, int64_t groups, float scale, const Tensor& carry,
                      absl::FunctionRef<GroupProduct(int64_t group)> product_of) {
  const int64_t columns = LastAxisOf(op.out());
  auto* const first_task = static_cast<int64_t*>(op.shared());
  int64_t most_rows = Patch::kMaxRows, width = EvenPiece(columns, Patch::kMaxColumns, kMaxPanel);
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
  while (count_tasks() < wanted && most_rows > Patch::kStripRows) {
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
    const Patch patch{{row, std::min(height, product.rows - row)},
                      {column, std::min(width, columns - column)}};
    const auto finish = [&](int64_t line, float* sums) {
      const int64_t index = (product.first_row + line) * columns + column;
      const int64_t count = patch.columns.count;
      if (scale != 1) op.simd.scale(sums, scale, count);
      if (carry.present()) op.simd.add_scaled(sums, carry.as<const float>() + index, 1, count);
      op.Store(sums, op.out(), index, count);
    };
    MultiplyPatch(op.simd, product.a, product.b, product.depth, patch, op.scratch(lane), finish);
  });
}

// The rows of out() in group g are those of in(0) times matrix g of in(1).
void InputGradients(const Launch& op, std::span<const int32_t> offsets, float scale) {
  const int64_t depth = op.in(0).dims[1];
  RunGroupProducts(op, std::ssize(offsets) - 1, scale, {}, [&](int64_t group) {
    return GroupProduct{.a = FactorFrom(op.in(0), offsets[group], Lines::kRows),
                        .b = FactorFrom(op.in(1), group * depth, Lines::kColumns),
                        .first_row = offsets[group],
                        .rows = offsets[group + 1] - offsets[group],
                        .depth = depth};
  });
}

// Matrix g of out() is the rows of in(0) in group g, transposed, times those of in(1).
void WeightGradients(const Launch& op, std::span<const int32_t> offsets, float scale,
                     bool gathers_dy) {
  const int64_t rows = op.in(0).dims[1];
  const auto* sources = op.in(3).as<const int32_t>();
  RunGroupProducts(op, std::ssize(offsets) - 1, scale, op.in(4), [&](int64_t group) {
    const int64_t first = offsets[group];
    return GroupProduct{
        .a = FactorFrom(op.in(0), first, Lines::kColumns, gathers_dy ? sources : nullptr),
        .b = FactorFrom(op.in(1), first, Lines::kColumns, gathers_dy ? nullptr : sources),
        .first_row = group * rows,
        .rows = rows,
        .depth = offsets[group + 1] - first};
  });
}

std::array<int32_t, 2> OneGroup(const Launch& op) {
  return {0, static_cast<int32_t>(op.in(0).rows().Live())};
}

Recipe PatchRecipe(int64_t offsets, std::function<void(const Launch&)> compute) {
  return {PatchScratchFloats(), std::move(compute), offsets * int64_t{sizeof(int64_t)}};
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
