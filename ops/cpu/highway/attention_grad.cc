// The gradients of attention. A task takes one key head of one sequence, so each sum has one
// writer, and each block of scores is computed once for all three gradients.

#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "ops/cpu/highway/attention_tile.h"
#include "ops/cpu/highway/kernels.h"
#include "ops/defs/paging.h"

namespace moe::cpu::highway {
namespace {

constexpr int64_t kGradientKeys = 8 * kTileRows;
enum GradientOperand { kDy, kOut, kQ, kK, kV, kPositions, kLogSums, kSinks };

// Scratch memory, as offsets in floats. A head_stride holds a head, and a query_stride one number
// for each query of a tile.
struct GradientLayout {
  explicit GradientLayout(const AttentionShape& shape)
      : query_stride(RoundUp(shape.TileRows() * shape.group, kMaxLanes) + kMaxLanes),
        head_stride(RoundUp(shape.head_size, kMaxLanes)) {}

  int64_t Take(int64_t floats) { return std::exchange(end, end + floats); }

  int64_t query_stride, head_stride;
  int64_t end = 0;
  int64_t q = Take(query_stride * head_stride);  // [query][head_stride], times the scale.
  int64_t dy = Take(query_stride * head_stride);
  int64_t q_turned = Take(head_stride * query_stride);  // [head_size][query_stride]
  int64_t dy_turned = Take(head_stride * query_stride);
  int64_t dq_turned = Take(head_stride * query_stride);
  int64_t scores = Take(kGradientKeys * query_stride);  // [key][query_stride]
  int64_t leads = Take(kGradientKeys * query_stride);
  int64_t log_sums = Take(query_stride);
  int64_t total = Take(query_stride);
  int64_t mean_leads = Take(query_stride);
  int64_t first_visible = Take(query_stride);
  int64_t last_visible = Take(query_stride);
};

int32_t FirstSeenRow(const Launch& op, int window, int64_t row) {
  const auto last = static_cast<int32_t>(row);
  const int past = std::clamp(op.in(kPositions).as<const int32_t>()[row], 0, last);
  return last - past + FirstVisible(past, window);
}

// One key head of one sequence. The queries of a tile are its rows' heads of that group, row after
// row.
class HeadBackward {
 public:
  // `keys` has room for k, v, dk and dv of the span, each as [row][head_stride]. With sinks,
  // `sink_terms` gets each query's term of their gradient.
  HeadBackward(const Launch& op, const AttentionShape& shape, int window, int64_t head,
               RowSpan span, float* keys, float* sink_terms, float* scratch)
      : op_(op),
        simd_(op.simd),
        shape_(shape),
        at_(shape),
        window_(window),
        head_(head),
        span_(span),
        keys_(keys),
        sink_terms_(sink_terms),
        scratch_(scratch) {}

  void Run() {
    const int64_t begin = span_.first, end = begin + span_.rows;
    for (first_row_ = begin; first_row_ < end; first_row_ += shape_.TileRows()) {
      end_row_ = std::min(first_row_ + shape_.TileRows(), end);
      queries_ = (end_row_ - first_row_) * shape_.group;
      LoadKeys();
      LoadQueries();
      if (!op_.in(kLogSums).present()) ComputeLogSums();
      if (op_.in(kSinks).present()) StoreSinkTerms();
      AddKeyBlocks();
      StoreQueryGradients();
    }
    for (int64_t row = begin; row < end; ++row) {
      const int64_t later = KeyIndex(std::min(row + kHeadsAhead, end - 1));
      for (const auto& [result, sums] : {std::pair(1, kKeySums), std::pair(2, kValueSums)}) {
        const int64_t size = WidthOf(sums);
        op_.Prefetch(op_.out(result), later * size, size);
        op_.Store(HeadAt(sums, row), op_.out(result), KeyIndex(row) * size, size);
      }
    }
  }

 private:
  enum Part { kKeys, kValues, kKeySums, kValueSums };

  float* HeadAt(Part part, int64_t row) const {
    return keys_ + (int64_t{part} * span_.rows + row - span_.first) * at_.head_stride;
  }
  float* At(int64_t offset) const { return scratch_ + offset; }
  int32_t* IntsAt(int64_t offset) const { return reinterpret_cast<int32_t*>(At(offset)); }

  int64_t WidthOf(Part part) const {
    return part == kKeys || part == kKeySums ? shape_.head_size : shape_.value_size;
  }

  // In a matrix with a head for a row.
  int64_t KeyIndex(int64_t row) const {
    return row * (op_.in(kK).dims[1] / shape_.head_size) + head_;
  }
  int64_t QueryIndex(int64_t query) const {
    return shape_.group * KeyIndex(first_row_ + query / shape_.group) + query % shape_.group;
  }

  int64_t LaterQueryIndex(int64_t query) const {
    return QueryIndex(std::min(query + kHeadsAhead, queries_ - 1));
  }

  // Those of the tile's own rows, which no earlier tile has seen.
  void LoadKeys() const {
    for (int64_t row = first_row_; row < end_row_; ++row) {
      const int64_t later = KeyIndex(std::min(row + kHeadsAhead, end_row_ - 1));
      for (const auto& [operand, part] : {std::pair(kK, kKeys), std::pair(kV, kValues)}) {
        const int64_t size = WidthOf(part);
        op_.Prefetch(op_.in(operand), later * size, size);
        op_.Load(op_.in(operand), KeyIndex(row) * size, HeadAt(part, row), size);
      }
    }
    for (const Part sums : {kKeySums, kValueSums}) {
      std::fill(HeadAt(sums, first_row_), HeadAt(sums, end_row_), 0.F);
    }
  }

  // The lanes that pad the last vector repeat the last query.
  void LoadQueries() const {
    const int64_t size = shape_.head_size, value_size = shape_.value_size;
    const int64_t padded = RoundUp(queries_, simd_.lanes);
    for (int64_t lane = 0; lane < padded; ++lane) {
      const int64_t query = std::min(lane, queries_ - 1), index = QueryIndex(query);
      const int64_t row = first_row_ + query / shape_.group;
      float* const q = At(at_.q + lane * at_.head_stride);
      float* const dy = At(at_.dy + lane * at_.head_stride);
      const int64_t later = LaterQueryIndex(query);
      for (const int operand : {kDy, kOut})
        op_.Prefetch(op_.in(operand), later * value_size, value_size);
      op_.Prefetch(op_.in(kQ), later * size, size);
      op_.Load(op_.in(kDy), index * value_size, dy, value_size);
      op_.Load(op_.in(kOut), index * value_size, q, value_size);
      At(at_.mean_leads)[lane] = simd_.dot(dy, q, value_size);
      op_.Load(op_.in(kQ), index * size, q, size);
      simd_.scale(q, shape_.scale, size);
      IntsAt(at_.first_visible)[lane] = FirstSeenRow(op_, window_, row);
      IntsAt(at_.last_visible)[lane] = static_cast<int32_t>(row);
      if (op_.in(kLogSums).present()) {
        At(at_.log_sums)[lane] = op_.in(kLogSums).as<const float>()[index];
      }
    }
    simd_.transpose(At(at_.q), at_.head_stride, At(at_.q_turned), at_.query_stride, padded, size);
    simd_.transpose(At(at_.dy), at_.head_stride, At(at_.dy_turned), at_.query_stride, padded,
                    value_size);
  }

  // Calls body(first key, keys) for the blocks that the tile sees.
  template <typename Body>
  void ForKeyBlocks(Body body) const {
    const int32_t* first_visible = IntsAt(at_.first_visible);
    for (int32_t key = *std::min_element(first_visible, first_visible + queries_); key < end_row_;
         key += kGradientKeys) {
      body(key, std::min(kGradientKeys, end_row_ - key));
    }
  }

  // Gives the products of keys or values with a turned matrix of queries.
  void MultiplyKeys(Part part, int64_t first, int64_t keys, int64_t turned,
                    int64_t products) const {
    simd_.matrix_product({.rows = keys,
                          .columns = queries_,
                          .depth = WidthOf(part),
                          .a = HeadAt(part, first),
                          .a_row = at_.head_stride,
                          .a_step = 1,
                          .b = At(turned),
                          .b_step = at_.query_stride,
                          .b_panel = simd_.panel,
                          .c = At(products),
                          .c_row = at_.query_stride});
  }

  // sums[key] += the sum over the queries of weights[key][query] * heads[query]
  void AddToKeys(Part sums, int64_t first, int64_t keys, int64_t weights, int64_t heads) const {
    simd_.matrix_product({.rows = keys,
                          .columns = WidthOf(sums),
                          .depth = queries_,
                          .a = At(weights),
                          .a_row = at_.query_stride,
                          .a_step = 1,
                          .b = At(heads),
                          .b_step = at_.head_stride,
                          .b_panel = simd_.panel,
                          .c = HeadAt(sums, first),
                          .c_row = at_.head_stride,
                          .accumulate = true});
  }

  float SinkOf(int64_t query) const {
    return FloatAt(op_.in(kSinks), head_ * shape_.group + query % shape_.group);
  }

  void StoreSinkTerms() const {
    for (int64_t query = 0; query < queries_; ++query) {
      sink_terms_[QueryIndex(query)] =
          -std::exp(SinkOf(query) - At(at_.log_sums)[query]) * At(at_.mean_leads)[query];
    }
  }

  void ComputeLogSums() const {
    float* const largest = At(at_.log_sums);
    std::fill_n(largest, at_.query_stride, std::numeric_limits<float>::lowest());
    std::fill_n(At(at_.total), at_.query_stride, 0.F);
    for (int64_t query = 0; op_.in(kSinks).present() && query < queries_; ++query) {
      largest[query] = std::max(largest[query], SinkOf(query));
      At(at_.total)[query] = 1;
    }
    ForKeyBlocks([&](int32_t first, int64_t keys) {
      MultiplyKeys(kKeys, first, keys, at_.q_turned, at_.scores);
      simd_.softmax_step({.queries = queries_,
                          .stride = at_.query_stride,
                          .scores = At(at_.scores),
                          .keys = keys,
                          .first_key = first,
                          .first_visible = IntsAt(at_.first_visible),
                          .last_visible = IntsAt(at_.last_visible),
                          .largest = largest,
                          .total = At(at_.total)});
    });
    for (int64_t i = 0; i < RoundUp(queries_, simd_.lanes); ++i) {
      largest[i] += std::log(At(at_.total)[i]);
    }
  }

  void AddKeyBlocks() const {
    std::fill_n(At(at_.dq_turned), shape_.head_size * at_.query_stride, 0.F);
    ForKeyBlocks([&](int32_t first, int64_t keys) {
      MultiplyKeys(kKeys, first, keys, at_.q_turned, at_.scores);
      MultiplyKeys(kValues, first, keys, at_.dy_turned, at_.leads);
      simd_.softmax_gradient({.queries = queries_,
                              .stride = at_.query_stride,
                              .scores = At(at_.scores),
                              .leads = At(at_.leads),
                              .keys = keys,
                              .first_key = first,
                              .first_visible = IntsAt(at_.first_visible),
                              .last_visible = IntsAt(at_.last_visible),
                              .log_sums = At(at_.log_sums),
                              .mean_leads = At(at_.mean_leads)});
      AddToKeys(kValueSums, first, keys, at_.scores, at_.dy);
      AddToKeys(kKeySums, first, keys, at_.leads, at_.q);
      simd_.matrix_product({.rows = shape_.head_size,
                            .columns = queries_,
                            .depth = keys,
                            .a = HeadAt(kKeys, first),
                            .a_row = 1,
                            .a_step = at_.head_stride,
                            .b = At(at_.leads),
                            .b_step = at_.query_stride,
                            .b_panel = simd_.panel,
                            .c = At(at_.dq_turned),
                            .c_row = at_.query_stride,
                            .accumulate = true});
    });
  }

  void StoreQueryGradients() const {
    const int64_t size = shape_.head_size;
    simd_.transpose(At(at_.dq_turned), at_.query_stride, At(at_.q), at_.head_stride, size,
                    queries_);
    for (int64_t query = 0; query < queries_; ++query) {
      float* const dq = At(at_.q + query * at_.head_stride);
      op_.Prefetch(op_.out(0), LaterQueryIndex(query) * size, size);
      simd_.scale(dq, shape_.scale, size);
      op_.Store(dq, op_.out(0), QueryIndex(query) * size, size);
    }
  }

  const Launch& op_;
  const Simd& simd_;
  const AttentionShape& shape_;
  const GradientLayout at_;
  const int window_;
  const int64_t head_;
  const RowSpan span_;
  float* const keys_;
  float* const sink_terms_;
  float* const scratch_;
  // The tile.
  int64_t first_row_ = 0, end_row_ = 0, queries_ = 0;
};

// Into spans of rows that see no others, and that no others see. The longest come first, so that
// short ones are left to fill the gaps.
std::span<RowSpan> CutSequences(const Launch& op, int window, RowSpan* spans) {
  RowSpan* next = spans;
  auto end = static_cast<int32_t>(op.in(kQ).rows().Live());
  for (int32_t row = end - 1, seen = end; row >= 0; --row) {
    seen = std::min(seen, FirstSeenRow(op, window, row));
    if (seen == row) *next++ = {row, std::exchange(end, row) - row};
  }
  std::ranges::sort(spans, next, std::greater(), &RowSpan::rows);
  return {spans, next};
}

void SumSinkTerms(const Launch& op, const float* terms) {
  const int64_t heads = op.out(3).dims[0], queries = op.in(kQ).rows().Live() * heads;
  for (int64_t head = 0; head < heads; ++head) {
    double sum = 0;
    for (int64_t query = head; query < queries; query += heads) sum += terms[query];
    op.out(3).as<float>()[head] = static_cast<float>(sum);
  }
}

}  // namespace

Recipe AttentionGrad(const Problem& problem) {
  const int64_t head_size = problem.attributes.Int("head_size");
  const Dims& k = problem.inputs[kK].dims;
  const AttentionShape shape{head_size, problem.inputs[kQ].dims[1] / k[1],
                             static_cast<float>(problem.attributes.Float("scale")),
                             problem.inputs[kV].dims[1] / (k[1] / head_size)};
  const int window = problem.attributes.Int("window");
  const GradientLayout layout(shape);
  const int64_t heads = k[1] / head_size, row_floats = 4 * layout.head_stride;
  const int64_t head_floats = k[0] * row_floats;
  const int64_t terms = problem.inputs[kSinks].present() ? k[0] * heads * shape.group : 0;
  const auto compute = [=](const Launch& op) {
    auto* const keys = static_cast<float*>(op.shared());
    float* const sink_terms = keys + heads * head_floats;
    const std::span<RowSpan> spans =
        CutSequences(op, window, reinterpret_cast<RowSpan*>(sink_terms + terms));
    op.pool.Run(std::ssize(spans) * heads, [&](int64_t task, int lane) {
      const RowSpan span = spans[task / heads];
      const int64_t head = task % heads;
      // Where there is room for it, a lane keeps to one place, which then stays in its cache.
      const int64_t place = op.pool.threads() <= heads
                                ? lane * head_floats
                                : head * head_floats + span.first * row_floats;
      HeadBackward(op, shape, window, head, span, keys + place, sink_terms, op.scratch(lane)).Run();
    });
    if (op.in(kSinks).present()) SumSinkTerms(op, sink_terms);
  };
  return {layout.end, compute,
          (heads * head_floats + terms) * int64_t{sizeof(float)} + k[0] * int64_t{sizeof(RowSpan)}};
}

}  // namespace moe::cpu::highway
