#include "ops/cpu/highway/attention_tile.h"

#include <cmath>
#include <limits>
#include <utility>

namespace moe::cpu::highway {
namespace {

constexpr int64_t kTileQueries = 64;
// A whole number of pages, and of a product's tiles.
constexpr int64_t kBlockKeys = 96;
// Where a running maximum starts. It is finite, so that a block of hidden keys gives no NaN.
constexpr float kLowest = std::numeric_limits<float>::lowest();

// Scratch memory, as offsets in floats. Strides are padded against clashes in the cache.
struct Layout {
  explicit Layout(const AttentionShape& shape)
      : query_stride(RoundUp(shape.TileRows() * shape.group, kMaxLanes) + kMaxLanes),
        head_stride(RoundUp(shape.head_size, kMaxLanes)) {}

  int64_t Take(int64_t floats) { return std::exchange(end, end + floats); }

  int64_t query_stride, head_stride;
  int64_t end = 0;
  int64_t by_query = Take(query_stride * head_stride);  // [query][head_stride]
  int64_t turned = Take(query_stride * head_stride);    // [head_size][query_stride]
  int64_t sums = Take(query_stride * head_stride);
  int64_t block = Take(kBlockKeys * head_stride);  // Widened keys or values.
  int64_t scores = Take(kBlockKeys * query_stride);
  int64_t largest = Take(query_stride);
  int64_t total = Take(query_stride);
  int64_t first_visible = Take(query_stride);
  int64_t last_visible = Take(query_stride);
};

// The queries of a tile are its rows' heads of one group, row after row.
class Attender {
 public:
  Attender(const Launch& op, const AttentionShape& shape, const AttentionTile& tile, float* scratch)
      : op_(op), simd_(op.simd), shape_(shape), tile_(tile), at_(shape), scratch_(scratch) {}

  // Vectors run along the queries, so the softmax needs no sum across lanes.
  void ManyQueries() const {
    const int64_t size = shape_.head_size, value_size = shape_.value_size,
                  stride = at_.query_stride;
    const int64_t queries = tile_.rows * shape_.group;
    const int64_t padded = RoundUp(queries, simd_.lanes);
    auto* const first_visible = reinterpret_cast<int32_t*>(scratch_ + at_.first_visible);
    auto* const last_visible = reinterpret_cast<int32_t*>(scratch_ + at_.last_visible);
    float* const by_query = scratch_ + at_.by_query;
    float* const scores = scratch_ + at_.scores;
    float* const sums = scratch_ + at_.sums;

    // The lanes that pad the last vector repeat the last query.
    for (int64_t lane = 0; lane < padded; ++lane) {
      const int64_t query = std::min(lane, queries - 1);
      const VisibleKeys visible = tile_.visible_from(tile_.first_row + query / shape_.group);
      first_visible[lane] = visible.first;
      last_visible[lane] = visible.last;
      op_.Prefetch(op_.in(0), IndexOf(std::min(query + kHeadsAhead, queries - 1)) * size, size);
      LoadQuery(query, by_query + lane * at_.head_stride);
    }
    simd_.transpose(by_query, at_.head_stride, scratch_ + at_.turned, stride, padded, size);
    Reset(padded, value_size * stride);

    const int64_t end = int64_t{1} + *std::max_element(last_visible, last_visible + queries);
    for (int64_t key = *std::min_element(first_visible, first_visible + queries), keys = 0;
         key < end; key += keys) {
      // Blocks that end at fixed positions are the same for a query in any tile.
      keys = std::min(kBlockKeys - (op_.invariant ? key % kBlockKeys : 0), end - key);
      simd_.matrix_product({.rows = keys,
                            .columns = queries,
                            .depth = size,
                            .a = WidenBlock(&KeyRun::keys, key, keys),
                            .a_row = at_.head_stride,
                            .a_step = 1,
                            .b = scratch_ + at_.turned,
                            .b_step = stride,
                            .b_panel = simd_.panel,
                            .c = scores,
                            .c_row = stride});
      simd_.softmax_step({.queries = queries,
                          .stride = stride,
                          .scores = scores,
                          .keys = keys,
                          .first_key = static_cast<int32_t>(key),
                          .first_visible = first_visible,
                          .last_visible = last_visible,
                          .largest = scratch_ + at_.largest,
                          .total = scratch_ + at_.total,
                          .sums = sums,
                          .head_size = value_size});
      const KeyRun run = tile_.run_at(key);
      simd_.matrix_product({.rows = value_size,
                            .columns = queries,
                            .depth = keys,
                            .a = run.values == run.keys ? scratch_ + at_.block
                                                        : WidenBlock(&KeyRun::values, key, keys),
                            .a_row = 1,
                            .a_step = at_.head_stride,
                            .b = scores,
                            .b_step = stride,
                            .b_panel = simd_.panel,
                            .c = sums,
                            .c_row = stride,
                            .accumulate = true});
    }
    simd_.transpose(sums, stride, by_query, at_.head_stride, value_size, queries);
    StoreResults(by_query);
  }

  // One row whose queries would not fill a vector, so vectors run along the head.
  void FewQueries() const {
    const int64_t size = shape_.head_size, stride = at_.head_stride;
    float* const by_query = scratch_ + at_.by_query;
    float* const scores = scratch_ + at_.scores;  // [query][kBlockKeys]
    float* const sums = scratch_ + at_.sums;      // [query][head_stride]
    for (int64_t query = 0; query < shape_.group; ++query)
      LoadQuery(query, by_query + query * stride);
    Reset(shape_.group, shape_.group * stride);

    const VisibleKeys visible = tile_.visible_from(tile_.first_row);
    for (int64_t key = visible.first; key <= visible.last; key += kBlockKeys) {
      const int64_t keys = std::min(kBlockKeys, visible.last + 1 - key);
      ForRuns(key, keys, [&](int64_t done, const KeyRun& run) {
        PrefetchKeys(key + done + run.count, visible.last);
        simd_.dot_products({.rows = shape_.group,
                            .columns = run.count,
                            .depth = size,
                            .x = by_query,
                            .x_row = stride,
                            .weights = run.keys,
                            .dtype = op_.in(0).dtype,
                            .weights_row = run.stride,
                            .sums = scores + done,
                            .sums_row = kBlockKeys,
                            .bytes_ahead = run.values - run.keys});
      });
      for (int64_t query = 0; query < shape_.group; ++query) {
        float* const row = scores + query * kBlockKeys;
        float& largest = scratch_[at_.largest + query];
        float& total = scratch_[at_.total + query];
        const float before = std::exchange(largest, std::max(largest, simd_.largest(row, keys)));
        const float rescale = std::exp(before - largest);
        total = total * rescale + simd_.exponentiate(row, largest, 1, keys);
        simd_.scale(sums + query * stride, rescale, shape_.value_size);
      }
      simd_.matrix_product({.rows = shape_.group,
                            .columns = shape_.value_size,
                            .depth = keys,
                            .a = scores,
                            .a_row = kBlockKeys,
                            .a_step = 1,
                            .b = WidenBlock(&KeyRun::values, key, keys),
                            .b_step = stride,
                            .b_panel = simd_.panel,
                            .c = sums,
                            .c_row = stride,
                            .accumulate = true});
    }
    StoreResults(sums);
  }

 private:
  // In a matrix with a head for a row.
  int64_t IndexOf(int64_t query) const {
    const int64_t head = tile_.key_head * shape_.group + query % shape_.group;
    return (tile_.first_row + query / shape_.group) * (op_.out().dims[1] / shape_.value_size) +
           head;
  }

  void LoadQuery(int64_t query, float* target) const {
    op_.Load(op_.in(0), IndexOf(query) * shape_.head_size, target, shape_.head_size);
    simd_.scale(target, shape_.scale, shape_.head_size);
  }

  void Reset(int64_t queries, int64_t sums) const {
    std::fill_n(scratch_ + at_.largest, queries, kLowest);
    std::fill_n(scratch_ + at_.total, queries, 0.F);
    std::fill_n(scratch_ + at_.sums, sums, 0.F);
    if (tile_.sinks == nullptr || !tile_.sinks->present()) return;
    // A sink is a first key, whose value is 0.
    for (int64_t query = 0; query < queries; ++query) {
      const float sink =
          FloatAt(*tile_.sinks, tile_.key_head * shape_.group + query % shape_.group);
      scratch_[at_.largest + query] = std::max(sink, kLowest);
      scratch_[at_.total + query] = 1;
    }
  }

  // Calls body(keys before it, run) for the runs that cover `keys` positions from `first` on.
  template <typename Body>
  void ForRuns(int64_t first, int64_t keys, Body body) const {
    for (int64_t done = 0; done < keys;) {
      KeyRun run = tile_.run_at(first + done);
      run.count = std::min(run.count, keys - done);
      body(done, run);
      done += run.count;
    }
  }

  // The run from `first` on, if it is one piece of memory. The processor cannot foresee a page.
  void PrefetchKeys(int64_t first, int64_t last) const {
    if (first > last) return;
    const KeyRun run = tile_.run_at(first);
    if (run.stride != shape_.head_size) return;
    const int64_t bytes = std::min(run.count, kBlockKeys) * run.stride * SizeOf(op_.in(0).dtype);
    for (int64_t at = 0; at < bytes; at += 64) {
      __builtin_prefetch(run.keys + at, 0, /*into the second cache*/ 2);
    }
  }

  // Gives [keys][head_stride].
  const float* WidenBlock(const std::byte* KeyRun::* which, int64_t first, int64_t keys) const {
    const DType dtype = op_.in(0).dtype;
    const bool of_keys = which == &KeyRun::keys;
    const int64_t size = of_keys ? shape_.head_size : shape_.value_size;
    float* const block = scratch_ + at_.block;
    ForRuns(first, keys, [&](int64_t done, const KeyRun& run) {
      const int64_t stride = of_keys ? run.stride : run.value_stride;
      const int64_t at_once = stride == size && at_.head_stride == size ? run.count : 1;
      for (int64_t i = 0; i < run.count; i += at_once) {
        if (at_once == 1 && i + kHeadsAhead < run.count) {
          PrefetchBytes(run.*which + (i + kHeadsAhead) * stride * SizeOf(dtype),
                        size * SizeOf(dtype));
        }
        simd_.widen(run.*which + i * stride * SizeOf(dtype), dtype,
                    block + (done + i) * at_.head_stride, at_once * size);
      }
    });
    return block;
  }

  // `sums` is [query][head_stride].
  void StoreResults(float* sums) const {
    for (int64_t query = 0; query < tile_.rows * shape_.group; ++query) {
      float* const result = sums + query * at_.head_stride;
      simd_.scale(result, 1 / scratch_[at_.total + query], shape_.value_size);
      op_.Store(result, op_.out(), IndexOf(query) * shape_.value_size, shape_.value_size);
      if (!op_.out(1).present()) continue;
      op_.out(1).as<float>()[IndexOf(query)] =
          scratch_[at_.largest + query] + std::log(scratch_[at_.total + query]);
    }
  }

  const Launch& op_;
  const Simd& simd_;
  const AttentionShape& shape_;
  const AttentionTile& tile_;
  const Layout at_;
  float* const scratch_;
};

}  // namespace

int64_t AttentionShape::TileRows() const { return std::max<int64_t>(kTileQueries / group, 1); }

int64_t AttentionShape::ScratchFloats() const { return Layout(*this).end; }

void Attend(const Launch& op, const AttentionShape& shape, const AttentionTile& tile,
            float* scratch) {
  const Attender attender(op, shape, tile, scratch);
  if (!op.invariant && tile.rows == 1 && shape.group < op.simd.lanes) return attender.FewQueries();
  attender.ManyQueries();
}

void ForTiles(const Launch& op, const AttentionShape& shape, std::span<const RowSpan> sequences,
              absl::FunctionRef<void(RowSpan span, int64_t key_head, int lane)> body) {
  auto* const spans = static_cast<RowSpan*>(op.shared());
  const auto tile_rows = static_cast<int32_t>(shape.TileRows());
  int64_t tiles = 0;
  for (const auto [first, rows] : sequences) {
    for (int32_t done = 0; done < rows; done += tile_rows) {
      spans[tiles++] = {first + done, std::min(tile_rows, rows - done)};
    }
  }
  const int64_t key_heads = op.in(0).dims[1] / (shape.group * shape.head_size);
  // Later rows see more keys, so they go first.
  op.pool.Run(tiles * key_heads, [&](int64_t task, int lane) {
    body(spans[tiles - 1 - task % tiles], task / tiles, lane);
  });
}

}  // namespace moe::cpu::highway
