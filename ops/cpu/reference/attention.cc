// Attention, rotary embedding and the KV cache.

#include <algorithm>
#include <array>

#include "ops/cpu/paged_cache.h"
#include "ops/cpu/reference/kernels.h"
#include "ops/defs/rotation.h"

namespace moe::cpu::reference {
namespace {

// One head of one query. All four matrices have a head for a row, and key_row(j) and value_row(j)
// find the j-th of the `count` positions that the query sees.
struct HeadAttention {
  Matrix q, keys, values, out;
  double scale;
  const Tensor& sinks;

  // Gives the log of the sum of the exponentials of its scores.
  template <typename KeyRow, typename ValueRow>
  double Run(int64_t query, int64_t count, KeyRow key_row, ValueRow value_row) const {
    const auto score = [&](int64_t j) { return scale * Dot(q, query, keys, key_row(j)); };
    const double sink = sinks.present() ? Matrix(sinks)[query % sinks.dims[0]] : -INFINITY;
    double largest = sink;
    for (int64_t j = 0; j < count; ++j) largest = std::max(largest, score(j));

    std::array<double, kMaxHeadSize> sums{};
    double total = std::exp(sink - largest);
    for (int64_t j = 0; j < count; ++j) {
      const double weight = std::exp(score(j) - largest);
      const int64_t value = value_row(j);
      total += weight;
      for (int64_t i = 0; i < out.columns(); ++i) sums[i] += weight * values(value, i);
    }
    for (int64_t i = 0; i < out.columns(); ++i) out.Set(query, i, sums[i] / total);
    return largest + std::log(total);
  }
};

// Column i of a head after rope, where head(i) gives it before.
template <typename Head>
double Rotated(Head head, int64_t i, const RopeShape& shape, int position,
               const Tensor& frequencies, double scale) {
  const int64_t place = shape.PlaceOf(i);
  if (place < 0) return head(i);
  const double angle =
      static_cast<float>(position) * static_cast<float>(Matrix(frequencies)[shape.PairOf(place)]);
  const int64_t step = shape.ToPartner(place);
  const double partner = step > 0 ? -head(i + step) : head(i + step);
  return scale * (head(i) * std::cos(angle) + partner * std::sin(angle));
}

// `direction` is 1, or -1 to turn back.
void Rotate(const Launch& op, int direction) {
  const Matrix x(op.in(0));
  const auto* positions = op.in(1).as<const int32_t>();
  const RopeShape shape = RopeShapeOf(op.attributes, op.in(2).dims[0]);
  const int64_t size = shape.head_size;
  const double scale = op.attributes.Float("scale");
  op.Generate(op.out(), [&](int64_t row, int64_t column) {
    const auto head = [&](int64_t i) { return x(row, column / size * size + i); };
    return Rotated(head, column % size, shape, direction * positions[row], op.in(2), scale);
  });
}

// Rows of the cache, seen as a matrix with a head for a row.
int64_t KeyRowOf(const PagedLayout& layout, int64_t row, int position, int64_t head) {
  return layout.KeyAt(layout.table_starts[row], position, head) / layout.head_size;
}
int64_t ValueRowOf(const PagedLayout& layout, int64_t row, int position, int64_t head) {
  return KeyRowOf(layout, row, position, head) + layout.ValueStride() / layout.head_size;
}

}  // namespace

void Attention(const Launch& op) {
  const int64_t size = op.attributes.Int("head_size");
  const int64_t heads = op.in(0).columns() / size;
  const int64_t kv_heads = op.in(1).columns() / size;
  const int64_t value_size = op.in(2).columns() / kv_heads;
  const HeadAttention attention{Matrix(op.in(0), size),       Matrix(op.in(1), size),
                                Matrix(op.in(2), value_size), Matrix(op.out(), value_size),
                                op.attributes.Float("scale"), op.in(4)};
  op.ParallelFor(op.out().rows().Live() * heads, [&](int64_t query) {
    const int64_t row = query / heads;
    const int64_t kv_head = query % heads / (heads / kv_heads);
    const int past = std::clamp<int64_t>(op.in(3).as<const int32_t>()[row], 0, row);
    const int count = past - FirstVisible(past, op.attributes.Int("window")) + 1;
    const auto kv_row = [&](int64_t j) { return (row - j) * kv_heads + kv_head; };
    const double log_sum = attention.Run(query, count, kv_row, kv_row);
    if (op.out(1).present()) Matrix(op.out(1)).Set(row, query % heads, log_sum);
  });
}

void PagedAttention(const Launch& op) {
  const PagedLayout layout = PagedLayoutOf(op.call, 1);
  const int64_t size = layout.head_size;
  const int64_t heads = op.in(0).columns() / size;
  const HeadAttention attention{Matrix(op.in(0), size),       Matrix(op.in(4), size),
                                Matrix(op.in(4), size),       Matrix(op.out(), size),
                                op.attributes.Float("scale"), op.in(6)};
  op.ParallelFor(op.out().rows().Live() * heads, [&](int64_t query) {
    const int64_t row = query / heads;
    const int64_t kv_head = query % heads / (heads / layout.heads);
    const int position = layout.positions[row];
    const int count = position - FirstVisible(position, op.attributes.Int("window")) + 1;
    attention.Run(
        query, count, [&](int64_t j) { return KeyRowOf(layout, row, position - j, kv_head); },
        [&](int64_t j) { return ValueRowOf(layout, row, position - j, kv_head); });
  });
}

void Rope(const Launch& op) { Rotate(op, 1); }
void RopeGrad(const Launch& op) { Rotate(op, -1); }

void CacheWrite(const Launch& op) {
  const PagedLayout layout = PagedLayoutOf(op.call, 2);
  const int64_t size = layout.head_size;
  const Matrix k(op.in(0)), v(op.in(1)), cache(op.in(5), size);
  op.ParallelFor(op.in(0).rows().Live(), [&](int64_t row) {
    const int position = layout.positions[row];
    for (int64_t i = 0; i < k.columns(); ++i) {
      cache.Set(KeyRowOf(layout, row, position, i / size), i % size, k(row, i));
      cache.Set(ValueRowOf(layout, row, position, i / size), i % size, v(row, i));
    }
  });
}

void AttentionInputs(const Launch& op) {
  const PagedLayout layout = PagedLayoutOf(op.call, 1);
  const int64_t size = layout.head_size;
  const Matrix qkv(op.in(0)), cache(op.in(4), size), q(op.out());
  const int64_t k_first = q.columns();
  const int64_t v_first = k_first + layout.heads * size;
  const double epsilon = op.attributes.Float("epsilon");
  const double limit = op.attributes.Float("limit") == 0 ? INFINITY : op.attributes.Float("limit");
  const double rope_scale = op.attributes.Float("rope_scale");
  const RopeShape shape{size, 0, op.in(5).dims[0], false};

  op.ParallelFor(op.out().rows().Live(), [&](int64_t row) {
    const int position = layout.positions[row];
    // Calls store(i, value) for a finished head of the queries or keys that begin at `first`.
    const auto finish = [&](int64_t first, int64_t head, const Tensor& norm, auto store) {
      const int64_t start = head * size;
      const int64_t run = norm.present() ? norm.dims[0] : size;
      const double factor = InverseRms(qkv, row, first + start / run * run, run, epsilon);
      const auto normed = [&](int64_t i) {
        const double x = qkv(row, first + start + i);
        return Clamped(norm.present() ? x * factor * Matrix(norm)[(start + i) % run] : x, limit);
      };
      for (int64_t i = 0; i < size; ++i) {
        store(i, Rotated(normed, i, shape, position, op.in(5), rope_scale));
      }
    };
    for (int64_t head = 0; head < q.columns() / size; ++head) {
      finish(0, head, op.in(6), [&](int64_t i, double x) { q.Set(row, head * size + i, x); });
    }
    for (int64_t head = 0; head < layout.heads; ++head) {
      const int64_t key = KeyRowOf(layout, row, position, head);
      const int64_t value = ValueRowOf(layout, row, position, head);
      finish(k_first, head, op.in(7), [&](int64_t i, double x) { cache.Set(key, i, x); });
      for (int64_t i = 0; i < size; ++i) {
        cache.Set(value, i, Clamped(qkv(row, v_first + head * size + i), limit));
      }
    }
  });
}

}  // namespace moe::cpu::reference
