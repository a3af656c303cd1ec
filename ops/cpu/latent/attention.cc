// paged_latent_attention. All heads of a row share their keys, so they are the queries of one tile.
// That would leave a few decoding rows to as few threads, so their keys are cut into parts.

#include <cmath>

#include "ops/cpu/highway/attention_tile.h"
#include "ops/cpu/latent/kernels.h"
#include "ops/defs/latent/ops.h"

namespace moe::cpu::highway {
namespace {

// The parts of all rows together. They do not follow the threads, or the bits would.
constexpr int64_t kLatentParts = 16;
constexpr int32_t kLeastPartKeys = 6 * kPageTokens;

// Attends from `span` to the keys that visible_from gives.
void AttendLatents(const Launch& op, const AttentionShape& shape, RowSpan span,
                   absl::FunctionRef<VisibleKeys(int64_t row)> visible_from, int lane) {
  const LatentPages pages = LatentPages::Of(op.call, 1);
  const auto run_at = [&](int32_t position) {
    const int64_t slot = pages.SlotAt(pages.table_starts[span.first], position);
    const std::byte* const keys = ElementAt(op.in(4), slot * pages.columns);
    return KeyRun{keys, keys, pages.columns, kPageTokens - position % kPageTokens};
  };
  Attend(op, shape, {span.first, span.rows, 0, visible_from, run_at}, op.scratch(lane));
}

void AttendInTiles(const Launch& op, const AttentionShape& shape) {
  const auto* positions = op.in(1).as<const int32_t>();
  const auto visible_from = [&](int64_t row) { return VisibleKeys{0, positions[row]}; };
  ForTiles(op, shape, SequencesOf(op), [&](RowSpan span, int64_t /*key_head*/, int lane) {
    AttendLatents(op, shape, span, visible_from, lane);
  });
}

// Each part leaves f32 results and log-sums in the workspace, by which they are then weighed.
void AttendInParts(const Launch& op, const AttentionShape& shape, int64_t parts) {
  const auto* positions = op.in(1).as<const int32_t>();
  const int64_t rows = op.out().rows().Live(), queries = rows * shape.group,
                rank = shape.value_size;
  auto* const results = static_cast<float*>(op.shared());
  float* const log_sums = results + parts * queries * rank;
  const auto keys_of = [&](int64_t row, int64_t part) {
    const int64_t each =
        RoundUp(CeilDiv(positions[row] + int64_t{1}, parts), int64_t{kLeastPartKeys});
    const int64_t end = positions[row] + int64_t{1};
    return VisibleKeys{static_cast<int32_t>(std::min(part * each, end)),
                       static_cast<int32_t>(std::min((part + 1) * each, end) - 1)};
  };
  op.pool.Run(rows * parts, [&](int64_t task, int lane) {
    const int64_t row = task / parts, part = task % parts;
    const VisibleKeys keys = keys_of(row, part);
    if (keys.first > keys.last) return;
    Call call = op.call;
    call.outputs[0] = {results + part * queries * rank, DType::kF32, op.out().dims};
    call.outputs[1] = {log_sums + part * queries, DType::kF32, {rows, shape.group}};
    AttendLatents(
        {op.simd, op.pool, call, op.lane_floats, op.invariant}, shape,
        {static_cast<int32_t>(row), 1}, [&](int64_t /*row*/) { return keys; }, lane);
  });
  op.ForRows(queries, parts * rank, [&](int64_t query, float* sum) {
    const int64_t row = query / shape.group;
    int64_t used = 0;
    float largest = -INFINITY, total = 0;
    for (; used < parts && keys_of(row, used).first <= positions[row]; ++used) {
      largest = std::max(largest, log_sums[used * queries + query]);
    }
    std::fill_n(sum, rank, 0.F);
    for (int64_t at = query; at < used * queries; at += queries) {
      const float weight = std::exp(log_sums[at] - largest);
      total += weight;
      op.simd.add_scaled(sum, results + at * rank, weight, rank);
    }
    op.simd.scale(sum, 1 / total, rank);
    op.Store(sum, op.out(), query * rank, rank);
  });
}

}  // namespace

Recipe PagedLatentAttention(const Problem& problem) {
  const Dims& q = problem.inputs[0].dims;
  const int64_t columns = problem.inputs[4].dims[2];
  const AttentionShape shape{columns, q[1] / columns,
                             static_cast<float>(problem.attributes.Float("scale")),
                             problem.attributes.Int("rank")};
  const int64_t parts = kLatentParts / q[0];
  const int64_t part_floats = parts * q[0] * shape.group * (shape.value_size + 1);
  const auto compute = [=](const Launch& op) {
    if (parts > 1 && !op.invariant) return AttendInParts(op, shape, parts);
    AttendInTiles(op, shape);
  };
  return {shape.ScratchFloats(), compute,
          std::max(part_floats * int64_t{sizeof(float)}, q[0] * int64_t{sizeof(RowSpan)})};
}

}  // namespace moe::cpu::highway
