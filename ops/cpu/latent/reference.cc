#include "ops/cpu/latent/kernels.h"
#include "ops/defs/latent/ops.h"

namespace moe::cpu::reference {

void LatentHeads(const Launch& op) {
  const Matrix kv(op.in(0)), shared_key(op.in(1));
  const LatentShape shape = LatentShapeOf(op.attributes, kv.columns(), op.out(0).columns());
  op.Generate(op.out(0), [&](int64_t row, int64_t column) {
    const int64_t head = column / shape.head_size(), i = column % shape.head_size();
    return i < shape.key_size ? kv(row, shape.KeyRow(head) + i)
                              : shared_key(row, i - shape.key_size);
  });
  op.Generate(op.out(1), [&](int64_t row, int64_t column) {
    return kv(row, shape.ValueRow(column / shape.value_size) + column % shape.value_size);
  });
}

void LatentHeadsGrad(const Launch& op) {
  const Matrix dk(op.in(0)), dv(op.in(1));
  const LatentShape shape = LatentShapeOf(op.attributes, op.out(0).columns(), dk.columns());
  op.Generate(op.out(0), [&](int64_t row, int64_t column) {
    const int64_t head = column / shape.KeyRow(1), i = column % shape.KeyRow(1);
    return i < shape.key_size ? dk(row, head * shape.head_size() + i)
                              : dv(row, head * shape.value_size + i - shape.key_size);
  });
  op.Generate(op.out(1), [&](int64_t row, int64_t i) {
    double sum = 0;
    for (int64_t head = 0; head < shape.heads; ++head) {
      sum += dk(row, head * shape.head_size() + shape.key_size + i);
    }
    return sum;
  });
}

void AbsorbQueries(const Launch& op) {
  const Matrix q(op.in(0)), weight(op.in(1));
  const LatentShape shape = LatentShapeOf(op.attributes, op.in(1).dims[0], q.columns());
  const int64_t rank = weight.columns(), size = rank + shape.shared_size;
  op.Generate(op.out(), [&](int64_t row, int64_t column) {
    const int64_t head = column / size, i = column % size, first = head * shape.head_size();
    if (i >= rank) return q(row, first + shape.key_size + i - rank);
    double sum = 0;
    for (int64_t k = 0; k < shape.key_size; ++k)
      sum += q(row, first + k) * weight(shape.KeyRow(head) + k, i);
    return sum;
  });
}

void ExpandValues(const Launch& op) {
  const Matrix weight(op.in(1)), x(op.in(0), weight.columns());
  const LatentShape shape = LatentShapeOf(op.attributes, op.in(1).dims[0]);
  op.Generate(op.out(), [&](int64_t row, int64_t column) {
    const int64_t head = column / shape.value_size;
    return Dot(x, row * shape.heads + head, weight,
               shape.ValueRow(head) + column % shape.value_size);
  });
}

void LatentCacheWrite(const Launch& op) {
  const LatentPages pages = LatentPages::Of(op.call, 2);
  const Matrix latent(op.in(0)), shared_key(op.in(1)), cache(op.in(5), pages.columns);
  const int64_t rank = latent.columns();
  op.ParallelFor(op.in(0).rows().Live(), [&](int64_t row) {
    for (int64_t i = 0; i < pages.columns; ++i) {
      cache.Set(pages.SlotOf(row), i, i < rank ? latent(row, i) : shared_key(row, i - rank));
    }
  });
}

void PagedLatentAttention(const Launch& op) {
  const LatentPages pages = LatentPages::Of(op.call, 1);
  const int64_t rank = op.attributes.Int("rank"), heads = op.out().columns() / rank;
  const Matrix q(op.in(0), pages.columns), cache(op.in(4), pages.columns), out(op.out(), rank);
  const double scale = op.attributes.Float("scale");
  op.ParallelFor(op.out().rows().Live() * heads, [&](int64_t query) {
    const int position = pages.positions[query / heads];
    const auto slot = [&](int key) { return pages.SlotAt(pages.table_starts[query / heads], key); };
    const auto score = [&](int key) { return scale * Dot(q, query, cache, slot(key)); };
    double largest = -INFINITY, total = 0;
    for (int key = 0; key <= position; ++key) largest = std::max(largest, score(key));
    std::array<double, kMaxLatentRank> sums{};
    for (int key = 0; key <= position; ++key) {
      const double weight = std::exp(score(key) - largest);
      total += weight;
      for (int64_t i = 0; i < rank; ++i) sums[i] += weight * cache(slot(key), i);
    }
    for (int64_t i = 0; i < rank; ++i) out.Set(query, i, sums[i] / total);
  });
}

}  // namespace moe::cpu::reference
