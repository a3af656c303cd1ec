// linear, grouped_gemm, their quantised forms and the SwiGLU products: one grouped product, with an
// epilogue each.

#include <array>
#include <span>

#include "ops/cpu/fp8/recipes.h"
#include "ops/cpu/highway/gemm_block.h"
#include "ops/cpu/highway/glu.h"
#include "ops/cpu/highway/kernels.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cpu::highway {
namespace {

// Enough for the threads to finish together, and few enough that x is not packed too often.
constexpr int64_t kTasksPerThread = 6;
// A whole number of both forms' tiles, so a column meets the same code however the rest are cut.
constexpr int64_t kColumnGrain = 24;

struct GroupedProduct {
  std::span<const int32_t> offsets;  // One more than there are matrices of weights.
  const int32_t* sources = nullptr;
  int parts = 1;  // Sums that make one output. A matrix holds one part's rows after another's.
  const Tensor* x_scales = nullptr;
  const Tensor* weight_scales = nullptr;
  GemmForm form = GemmForm::kByRows;
  std::optional<Packing> packing;
};

GemmForm GemmFormOf(const Problem& problem) {
  if (problem.tile.empty()) return GemmForm::kByRows;
  return problem.tile == "dots" ? GemmForm::kDots : GemmForm::kBlocks;
}

// Some rows of one group.
struct RowBlock {
  int32_t group, first, rows;
};

int64_t MaxRowBlocks(int64_t rows, int64_t groups) { return rows / GemmBlock::kMaxRows + groups; }

// Cuts each group into blocks of about equal size. The cut depends on the group's size alone.
std::span<RowBlock> CutRows(std::span<const int32_t> offsets, RowBlock* blocks) {
  RowBlock* next = blocks;
  for (int32_t group = 0; group + 1 < offsets.size(); ++group) {
    const int64_t end = offsets[group + 1];
    for (int64_t first = offsets[group]; first < end;) {
      const int64_t even = CeilDiv(end - first, CeilDiv(end - first, GemmBlock::kMaxRows));
      const int64_t rows = std::min(RoundUp(even, kMaxLanes), end - first);
      *next++ = {group, static_cast<int32_t>(first), static_cast<int32_t>(rows)};
      first += rows;
    }
  }
  return {blocks, next};
}

int64_t ColumnsPerTask(int64_t columns, int parts, int64_t row_blocks, int threads) {
  const int64_t wanted = threads == 1 ? 1 : CeilDiv(kTasksPerThread * threads, row_blocks);
  const int64_t tasks = std::max(wanted, CeilDiv(columns * parts, GemmBlock::kMaxSums));
  return RoundUp(CeilDiv(columns, tasks), kColumnGrain);
}

// Multiplies x = in(0) by the weights in(1) into out(), all groups in one parallel region.
// finish(sums, row, first column, columns) turns some of a row's sums into outputs, in place. For
// an FP8 out() those are one block, whose scale goes to out(1).
template <typename Finish>
void Run(const Launch& op, const GroupedProduct& product, Finish finish) {
  const std::span<RowBlock> blocks = CutRows(product.offsets, static_cast<RowBlock*>(op.shared()));
  if (blocks.empty()) return;
  // The longest tasks go first, so that short ones are left to fill the gaps.
  std::ranges::sort(blocks, std::greater(), &RowBlock::rows);

  const int64_t columns = op.out().dims[1];
  const bool quantises = IsFp8(op.out().dtype);
  const int64_t width =
      quantises ? kScaleBlock
                : ColumnsPerTask(columns, product.parts, std::ssize(blocks), op.pool.threads());
  const int64_t across = CeilDiv(columns, width);
  op.pool.Run(std::ssize(blocks) * across, [&](int64_t task, int lane) {
    const RowBlock& rows = blocks[task / across];
    const int64_t first = task % across * width;
    const GemmBlock block{.x = op.in(0),
                          .sources = product.sources,
                          .first_row = rows.first,
                          .rows = rows.rows,
                          .weights = op.in(1),
                          .first_weight = rows.group * (product.parts * columns) + first,
                          .columns = std::min(width, columns - first),
                          .parts = product.parts,
                          .part_stride = columns,
                          .form = op.invariant ? GemmForm::kDots : product.form,
                          .x_scales = product.x_scales,
                          .weight_scales = product.weight_scales,
                          .packing = product.packing};
    Multiply(op.simd, block, op.scratch(lane), [&](int64_t row, float* sums) {
      finish(sums, row, first, block.columns);
      if (!quantises) return op.Store(sums, op.out(), row * columns + first, block.columns);
      op.out(1).as<float>()[row * across + task % across] =
          QuantiseRun(op.simd, sums, block.columns, 0, op.out().dtype,
                      ElementAt(op.out(), row * columns + first));
    });
  });
}

Recipe ProductRecipe(const Problem& problem, int64_t groups,
                     std::function<void(const Launch&)> compute) {
  const bool packed = problem.inputs[1].dtype == DType::kU8;
  return {GemmScratchFloats(problem.inputs[0].dims[1], packed), std::move(compute),
          MaxRowBlocks(problem.outputs[0].dims[0], groups) * int64_t{sizeof(RowBlock)}};
}

// What sets grouped_gemm and grouped_swiglu apart from their packed forms.
struct ExpertOperands {
  int bias;  // Its index. The scales of packed weights come just before it.
  std::optional<Packing> packing;

  GroupedProduct ProductOf(const Launch& op, GemmForm form) const {
    return {.offsets = OffsetsOf(op),
            .weight_scales = packing ? &op.in(bias - 1) : nullptr,
            .form = form,
            .packing = packing};
  }
};

Recipe ExpertsGemm(const Problem& problem, ExpertOperands operands) {
  const GemmForm form = GemmFormOf(problem);
  return ProductRecipe(problem, problem.inputs[1].dims[0], [form, operands](const Launch& op) {
    const Tensor& bias = op.in(operands.bias);
    Run(op, operands.ProductOf(op, form),
        [&](float* sums, int64_t row, int64_t first, int64_t columns) {
          if (!bias.present()) return;
          AddBias(op.simd, bias, ExpertOf(op.in(2), row) * bias.dims[1] + first, sums, columns);
        });
  });
}

Recipe ExpertsSwiglu(const Problem& problem, ExpertOperands operands) {
  const GemmForm form = GemmFormOf(problem);
  const Glu glu = GluOf(problem.attributes);
  return ProductRecipe(problem, problem.inputs[1].dims[0], [form, glu, operands](const Launch& op) {
    GroupedProduct product = operands.ProductOf(op, form);
    product.sources = op.in(3).as<const int32_t>();
    product.parts = 2;
    Run(op, product, [&](float* sums, int64_t row, int64_t first, int64_t columns) {
      if (const Tensor& bias = op.in(operands.bias); bias.present()) {
        const int64_t gate = ExpertOf(op.in(2), row) * bias.dims[1] + first;
        AddBias(op.simd, bias, gate, sums, columns);
        AddBias(op.simd, bias, gate + op.out().dims[1], sums + columns, columns);
      }
      if (const Tensor& kept = op.out(1); kept.present()) {
        const int64_t gate = row * kept.dims[1] + first;
        op.Store(sums, kept, gate, columns);
        op.Store(sums + columns, kept, gate + op.out().dims[1], columns);
      }
      ApplyGlu(op.simd, glu, sums, sums + columns, columns);
    });
  });
}

}  // namespace

Recipe Linear(const Problem& problem) {
  const float scale = problem.attributes.Float("scale");
  return ProductRecipe(problem, 1, [scale, form = GemmFormOf(problem)](const Launch& op) {
    const std::array offsets = {0, static_cast<int32_t>(op.out().rows().Live())};
    const auto* bias = op.in(2).as<const float>();
    Run(op, {.offsets = offsets, .form = form},
        [&](float* sums, int64_t /*row*/, int64_t first, int64_t columns) {
          if (scale != 1) op.simd.scale(sums, scale, columns);
          if (bias != nullptr) op.simd.add_scaled(sums, bias + first, 1, columns);
        });
  });
}

Recipe GroupedGemm(const Problem& problem) { return ExpertsGemm(problem, {.bias = 3}); }

Recipe GroupedSwiglu(const Problem& problem) { return ExpertsSwiglu(problem, {.bias = 4}); }

Recipe PackedGemm(const Problem& problem) {
  return ExpertsGemm(problem, {.bias = 4, .packing = PackingOf(problem.attributes)});
}

Recipe PackedSwiglu(const Problem& problem) {
  return ExpertsSwiglu(problem, {.bias = 5, .packing = PackingOf(problem.attributes)});
}

Recipe ScaledGemm(const Problem& problem) {
  return ProductRecipe(problem, problem.inputs[1].dims[0], [](const Launch& op) {
    Run(op, {.offsets = OffsetsOf(op), .x_scales = &op.in(3), .weight_scales = &op.in(4)},
        [](auto... /*unchanged*/) {});
  });
}

Recipe ScaledSwiglu(const Problem& problem) {
  const DType activation = problem.activation;
  return ProductRecipe(problem, problem.inputs[1].dims[0], [activation](const Launch& op) {
    const auto round = [&](float* values, int64_t count) {
      std::array<std::byte, sizeof(float) * 2 * kScaleBlock> stored;
      op.simd.narrow(values, activation, stored.data(), count);
      op.simd.widen(stored.data(), activation, values, count);
    };
    const GroupedProduct product{.offsets = OffsetsOf(op),
                                 .sources = op.in(3).as<const int32_t>(),
                                 .parts = 2,
                                 .x_scales = &op.in(4),
                                 .weight_scales = &op.in(5)};
    Run(op, product, [&](float* sums, int64_t /*row*/, int64_t /*first*/, int64_t columns) {
      round(sums, 2 * columns);
      op.simd.swiglu(sums, sums + columns, columns);
      round(sums, columns);
    });
  });
}

}  // namespace moe::cpu::highway
