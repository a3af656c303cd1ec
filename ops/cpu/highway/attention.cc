// attention and paged_attention: which keys a row sees, and where they lie.

#include "ops/cpu/highway/attention_tile.h"
#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/paged_cache.h"

namespace moe::cpu::highway {
namespace {

void AttendPacked(const Launch& op, const AttentionShape& shape, int window) {
  const auto* positions = op.in(3).as<const int32_t>();
  const int64_t stride = op.in(1).dims[1], value_stride = op.in(2).dims[1];
  const RowSpan all = {0, static_cast<int32_t>(op.out().rows().Live())};
  const auto visible_from = [&](int64_t row) {
    const auto last = static_cast<int32_t>(row);
    const int past = std::clamp(positions[row], 0, last);
    return VisibleKeys{last - past + FirstVisible(past, window), last};
  };
  ForTiles(op, shape, {&all, 1}, [&](RowSpan span, int64_t head, int lane) {
    const auto run_at = [&](int32_t row) {
      const int64_t key = row * stride + head * shape.head_size;
      const int64_t value = row * value_stride + head * shape.value_size;
      return KeyRun{ElementAt(op.in(1), key), ElementAt(op.in(2), value), stride, all.rows - row,
                    value_stride};
    };
    // A tile stays within a sequence, so that not even a NaN crosses from one to another.
    for (int64_t first = span.first, end = first + span.rows; first < end;) {
      int64_t rows = 1;
      while (first + rows < end && positions[first + rows] > 0) ++rows;
      Attend(op, shape, {first, rows, head, visible_from, run_at, &op.in(4)}, op.scratch(lane));
      first += rows;
    }
  });
}

void AttendPaged(const Launch& op, const AttentionShape& shape, int window) {
  const PagedLayout layout = PagedLayoutOf(op.call, 1);
  const Tensor& cache = op.in(4);
  const auto visible_from = [&](int64_t row) {
    return VisibleKeys{FirstVisible(layout.positions[row], window), layout.positions[row]};
  };
  ForTiles(op, shape, SequencesOf(op), [&](RowSpan span, int64_t head, int lane) {
    const auto run_at = [&](int32_t position) {
      const int64_t key = layout.KeyAt(layout.table_starts[span.first], position, head);
      return KeyRun{ElementAt(cache, key), ElementAt(cache, key + layout.ValueStride()),
                    shape.head_size, kPageTokens - position % kPageTokens};
    };
    Attend(op, shape, {span.first, span.rows, head, visible_from, run_at, &op.in(6)},
           op.scratch(lane));
  });
}

Recipe AttentionRecipe(const Problem& problem, int64_t key_heads, int64_t head_size,
                       void (*attend)(const Launch&, const AttentionShape&, int window)) {
  const Dims& q = problem.inputs[0].dims;
  const AttentionShape shape{head_size, q[1] / (key_heads * head_size),
                             static_cast<float>(problem.attributes.Float("scale")),
                             problem.outputs[0].dims[1] / (q[1] / head_size)};
  const int window = problem.attributes.Int("window");
  return {shape.ScratchFloats(), [=](const Launch& op) { attend(op, shape, window); },
          q[0] * int64_t{sizeof(RowSpan)}};
}

}  // namespace

Recipe Attention(const Problem& problem) {
  const int64_t head_size = problem.attributes.Int("head_size");
  return AttentionRecipe(problem, problem.inputs[1].dims[1] / head_size, head_size, AttendPacked);
}

Recipe PagedAttention(const Problem& problem) {
  const Dims& cache = problem.inputs[4].dims;
  return AttentionRecipe(problem, cache[2], cache[4], AttendPaged);
}

}  // namespace moe::cpu::highway
