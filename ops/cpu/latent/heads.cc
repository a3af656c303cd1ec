// What surrounds latent attention: the moves of heads, and the products of each with its own
// weights.

#include "ops/cpu/latent/kernels.h"
#include "ops/defs/latent/ops.h"

namespace moe::cpu::highway {
namespace {

constexpr int64_t kHeadRows = 16 * kTileRows;
constexpr int64_t kAbsorbedColumns = 2 * kMaxPanel;

void CopyElements(const Tensor& source, int64_t from, const Tensor& target, int64_t to,
                  int64_t count) {
  std::memcpy(ElementAt(target, to), ElementAt(source, from), count * SizeOf(target.dtype));
}

// Calls body(head, first row, rows, scratch) for blocks of the live rows.
template <typename Body>
void ForHeadBlocks(const Launch& op, int64_t heads, Body body) {
  const int64_t rows = op.out().rows().Live(), blocks = CeilDiv(rows, kHeadRows);
  op.pool.Run(heads * blocks, [&](int64_t task, int lane) {
    const int64_t first = task % blocks * kHeadRows;
    body(task / blocks, first, std::min(kHeadRows, rows - first), op.scratch(lane));
  });
}

void AbsorbBlock(const Launch& op, const LatentShape& shape, int64_t head, int64_t first,
                 int64_t rows, float* q) {
  const int64_t rank = op.in(1).dims[1], depth = shape.key_size;
  float* const weights = q + kHeadRows * depth;
  float* const sums = weights + depth * kAbsorbedColumns;
  const auto result_of = [&](int64_t row) {
    return ((first + row) * shape.heads + head) * (rank + shape.shared_size);
  };
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t query = ((first + row) * shape.heads + head) * shape.head_size();
    op.Load(op.in(0), query, q + row * depth, depth);
    CopyElements(op.in(0), query + depth, op.out(), result_of(row) + rank, shape.shared_size);
  }
  const int64_t panel_floats = depth * op.simd.panel;
  for (int64_t column = 0; column < rank; column += kAbsorbedColumns) {
    const int64_t columns = std::min(kAbsorbedColumns, rank - column);
    for (int64_t k = 0; k < depth; ++k) {
      op.simd.widen_to_panels(ElementAt(op.in(1), (shape.KeyRow(head) + k) * rank + column),
                              op.in(1).dtype, weights + k * op.simd.panel, panel_floats, columns);
    }
    op.simd.matrix_product({.rows = rows,
                            .columns = columns,
                            .depth = depth,
                            .a = q,
                            .a_row = depth,
                            .a_step = 1,
                            .b = weights,
                            .b_step = op.simd.panel,
                            .b_panel = panel_floats,
                            .c = sums,
                            .c_row = kAbsorbedColumns});
    for (int64_t row = 0; row < rows; ++row) {
      op.Store(sums + row * kAbsorbedColumns, op.out(), result_of(row) + column, columns);
    }
  }
}

void ExpandBlock(const Launch& op, const LatentShape& shape, int64_t head, int64_t first,
                 int64_t rows, float* x) {
  const Tensor& weight = op.in(1);
  const int64_t rank = weight.dims[1], size = shape.value_size;
  float* const sums = x + kHeadRows * rank;
  for (int64_t row = 0; row < rows; ++row) {
    op.Load(op.in(0), ((first + row) * shape.heads + head) * rank, x + row * rank, rank);
  }
  op.simd.dot_products({.rows = rows,
                        .columns = size,
                        .depth = rank,
                        .x = x,
                        .x_row = rank,
                        .weights = ElementAt(weight, shape.ValueRow(head) * rank),
                        .dtype = weight.dtype,
                        .weights_row = rank,
                        .sums = sums,
                        .sums_row = size,
                        .bytes_ahead = 4 * rank * SizeOf(weight.dtype)});
  for (int64_t row = 0; row < rows; ++row) {
    op.Store(sums + row * size, op.out(), ((first + row) * shape.heads + head) * size, size);
  }
}

}  // namespace

Recipe AbsorbQueries(const Problem& problem) {
  const LatentShape shape =
      LatentShapeOf(problem.attributes, problem.inputs[1].dims[0], problem.inputs[0].dims[1]);
  return {(kHeadRows + kAbsorbedColumns) * shape.key_size + kHeadRows * kAbsorbedColumns,
          [=](const Launch& op) {
            ForHeadBlocks(op, shape.heads,
                          [&](auto... block) { AbsorbBlock(op, shape, block...); });
          }};
}

Recipe ExpandValues(const Problem& problem) {
  const Dims& weight = problem.inputs[1].dims;
  const LatentShape shape = LatentShapeOf(problem.attributes, weight[0]);
  return {kHeadRows * (weight[1] + shape.value_size), [=](const Launch& op) {
            ForHeadBlocks(op, shape.heads,
                          [&](auto... block) { ExpandBlock(op, shape, block...); });
          }};
}

Recipe LatentHeads(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  const LatentShape shape = LatentShapeOf(problem.attributes, columns, problem.outputs[0].dims[1]);
  return {.compute = [=](const Launch& op) {
    op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* /*scratch*/) {
      for (int64_t head = row * shape.heads; head < (row + 1) * shape.heads; ++head) {
        const int64_t key = head * shape.head_size();
        CopyElements(op.in(0), shape.KeyRow(head), op.out(0), key, shape.key_size);
        CopyElements(op.in(1), row * shape.shared_size, op.out(0), key + shape.key_size,
                     shape.shared_size);
        CopyElements(op.in(0), shape.ValueRow(head), op.out(1), head * shape.value_size,
                     shape.value_size);
      }
    });
  }};
}

Recipe LatentHeadsGrad(const Problem& problem) {
  const int64_t columns = problem.outputs[0].dims[1];
  const LatentShape shape = LatentShapeOf(problem.attributes, columns, problem.inputs[0].dims[1]);
  const int64_t shared = shape.shared_size;
  return {2 * shared, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* sum) {
              std::fill_n(sum, shared, 0.F);
              for (int64_t head = row * shape.heads; head < (row + 1) * shape.heads; ++head) {
                const int64_t key = head * shape.head_size();
                CopyElements(op.in(0), key, op.out(0), shape.KeyRow(head), shape.key_size);
                CopyElements(op.in(1), head * shape.value_size, op.out(0), shape.ValueRow(head),
                             shape.value_size);
                op.Load(op.in(0), key + shape.key_size, sum + shared, shared);
                op.simd.add_scaled(sum, sum + shared, 1, shared);
              }
              op.Store(sum, op.out(1), row * shared, shared);
            });
          }};
}

Recipe LatentCacheWrite(const Problem& problem) {
  const int64_t rank = problem.inputs[0].dims[1], shared = problem.inputs[1].dims[1];
  return {.compute = [=](const Launch& op) {
    const LatentPages pages = LatentPages::Of(op.call, 2);
    op.ForRows(op.in(0).rows().Live(), pages.columns, [&](int64_t row, float* /*scratch*/) {
      const int64_t slot = pages.SlotOf(row) * pages.columns;
      CopyElements(op.in(0), row * rank, op.in(5), slot, rank);
      CopyElements(op.in(1), row * shared, op.in(5), slot + rank, shared);
    });
  }};
}

}  // namespace moe::cpu::highway
