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
enum GradientOperand { kDy, kOut, kQ, kK, kV, kPositions, kLogSums };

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
  int64_t k = Take(kGradientKeys * head_stride);  // [key][head_stride]
  int64_t v = Take(kGradientKeys * head_stride);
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

// One key head. The queries of a tile are its rows' heads of that group, row after row.
class HeadBackward {
 public:
  // `sums` has room for dk and dv of all rows, as [2][row][head_stride].
  HeadBackward(const Launch& op, const AttentionShape& shape, int window, int64_t head, float* sums,
               float* scratch)
      : op_(op),
        simd_(op.simd),
        shape_(shape),
        at_(shape),
        window_(window),
        head_(head),
        dk_(sums),
        dv_(sums + op.in(kK).dims[0] * at_.head_stride),
        scratch_(scratch) {}

  // No row outside [begin, end) sees one inside, or is seen by one.
  void Run(int64_t begin, int64_t end) {
    const int64_t stride = at_.head_stride;
    for (float* sums : {dk_, dv_}) std::fill(sums + begin * stride, sums + end * stride, 0);
    for (first_row_ = begin; first_row_ < end; first_row_ += shape_.TileRows()) {
      end_row_ = std::min(first_row_ + shape_.TileRows(), end);
      queries_ = (end_row_ - first_row_) * shape_.group;
      LoadQueries();
      if (!op_.in(kLogSums).present()) ComputeLogSums();
      AddKeyBlocks();
      StoreQueryGradients();
    }
    for (int64_t row = begin; row < end; ++row) {
      op_.Store(dk_ + row * stride, op_.out(1), KeyIndex(row), shape_.head_size);
      op_.Store(dv_ + row * stride, op_.out(2), KeyIndex(row), shape_.head_size);
    }
  }

 private:
  float* At(int64_t offset) const { return scratch_ + offset; }
  int32_t* IntsAt(int64_t offset) const { return reinterpret_cast<int32_t*>(At(offset)); }

  int64_t KeyIndex(int64_t row) const {
    return row * op_.in(kK).dims[1] + head_ * shape_.head_size;
  }
  int64_t QueryIndex(int64_t query) const {
    return shape_.group * KeyIndex(first_row_ + query / shape_.group) +
           query % shape_.group * shape_.head_size;
  }

  // The lanes that pad the last vector repeat the last query.
  void LoadQueries() const {
    const int64_t size = shape_.head_size, padded = RoundUp(queries_, simd_.lanes);
    for (int64_t lane = 0; lane < padded; ++lane) {
      const int64_t query = std::min(lane, queries_ - 1), index = QueryIndex(query);
      const int64_t row = first_row_ + query / shape_.group;
      float* const q = At(at_.q + lane * at_.head_stride);
      float* const dy = At(at_.dy + lane * at_.head_stride);
      op_.Load(op_.in(kDy), index, dy, size);
      op_.Load(op_.in(kOut), index, q, size);
      At(at_.mean_leads)[lane] = simd_.dot(dy, q, size);
      op_.Load(op_.in(kQ), index, q, size);
      simd_.scale(q, shape_.scale, size);
      IntsAt(at_.first_visible)[lane] = FirstSeenRow(op_, window_, row);
      IntsAt(at_.last_visible)[lane] = static_cast<int32_t>(row);
      if (op_.in(kLogSums).present()) {
        At(at_.log_sums)[lane] = op_.in(kLogSums).as<const float>()[index / size];
      }
    }
    simd_.transpose(At(at_.q), at_.head_stride, At(at_.q_turned), at_.query_stride, padded, size);
    simd_.transpose(At(at_.dy), at_.head_stride, At(at_.dy_turned), at_.query_stride, padded, size);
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

  // Widens keys or values into `block`, and gives their products with a turned matrix of queries.
  void MultiplyKeys(int operand, int64_t first, int64_t keys, int64_t block, int64_t turned,
                    int64_t products) const {
    for (int64_t i = 0; i < keys; ++i) {
      op_.Load(op_.in(operand), KeyIndex(first + i), At(block + i * at_.head_stride),
               shape_.head_size);
    }
    simd_.matrix_product({.rows = keys,
                          .columns = queries_,
                          .depth = shape_.head_size,
                          .a = At(block),
                          .a_row = at_.head_stride,
                          .a_step = 1,
                          .b = At(turned),
                          .b_step = at_.query_stride,
                          .b_panel = simd_.panel,
                          .c = At(products),
                          .c_row = at_.query_stride});
  }

  // sums[key] += the sum over the queries of weights[key][query] * heads[query]
  void AddToKeys(float* sums, int64_t first, int64_t keys, int64_t weights, int64_t heads) const {
    simd_.matrix_product({.rows = keys,
                          .columns = shape_.head_size,
                          .depth = queries_,
                          .a = At(weights),
                          .a_row = at_.query_stride,
                          .a_step = 1,
                          .b = At(heads),
                          .b_step = at_.head_stride,
                          .b_panel = simd_.panel,
                          .c = sums + first * at_.head_stride,
                          .c_row = at_.head_stride,
                          .accumulate = true});
  }

  void ComputeLogSums() const {
    float* const largest = At(at_.log_sums);
    std::fill_n(largest, at_.query_stride, std::numeric_limits<float>::lowest());
    std::fill_n(At(at_.total), at_.query_stride, 0);
    ForKeyBlocks([&](int32_t first, int64_t keys) {
      MultiplyKeys(kK, first, keys, at_.k, at_.q_turned, at_.scores);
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
    std::fill_n(At(at_.dq_turned), shape_.head_size * at_.query_stride, 0);
    ForKeyBlocks([&](int32_t first, int64_t keys) {
      MultiplyKeys(kK, first, keys, at_.k, at_.q_turned, at_.scores);
      MultiplyKeys(kV, first, keys, at_.v, at_.dy_turned, at_.leads);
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
      AddToKeys(dv_, first, keys, at_.scores, at_.dy);
      AddToKeys(dk_, first, keys, at_.leads, at_.q);
      simd_.matrix_product({.rows = shape_.head_size,
                            .columns = queries_,
                            .depth = keys,
                            .a = At(at_.k),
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
      simd_.scale(dq, shape_.scale, size);
      op_.Store(dq, op_.out(0), QueryIndex(query), size);
    }
  }

  const Launch& op_;
  const Simd& simd_;
  const AttentionShape& shape_;
  const GradientLayout at_;
  const int window_;
  const int64_t head_;
  float* const dk_;
  float* const dv_;
  float* const scratch_;
  // The tile.
  int64_t first_row_ = 0, end_row_ = 0, queries_ = 0;
};

// Rows that no later row sees past.
struct ClosedSpan {
  int32_t first, rows;
};

// The longest come first, so that short ones are left to fill the gaps.
std::span<ClosedSpan> CutSequences(const Launch& op, int window, ClosedSpan* spans) {
  ClosedSpan* next = spans;
  auto end = static_cast<int32_t>(op.in(kQ).rows().Live());
  for (int32_t row = end - 1, seen = end; row >= 0; --row) {
    seen = std::min(seen, FirstSeenRow(op, window, row));
    if (seen == row) *next++ = {row, std::exchange(end, row) - row};
  }
  std::ranges::sort(spans, next, std::greater(), &ClosedSpan::rows);
  return {spans, next};
}

}  // namespace

Recipe AttentionGrad(const Problem& problem) {
  const int64_t head_size = problem.attributes.Int("head_size");
  const Dims& k = problem.inputs[kK].dims;
  const AttentionShape shape{head_size, problem.inputs[kQ].dims[1] / k[1],
                             static_cast<float>(problem.attributes.Float("scale"))};
  const int window = problem.attributes.Int("window");
  const GradientLayout layout(shape);
  const int64_t heads = k[1] / head_size, head_floats = 2 * k[0] * layout.head_stride;
  const auto compute = [=](const Launch& op) {
    auto* const sums = static_cast<float*>(op.shared());
    const std::span<ClosedSpan> spans =
        CutSequences(op, window, reinterpret_cast<ClosedSpan*>(sums + heads * head_floats));
    op.pool.Run(std::ssize(spans) * heads, [&](int64_t task, int lane) {
      const auto [first, rows] = spans[task / heads];
      const int64_t head = task % heads;
      HeadBackward(op, shape, window, head, sums + head * head_floats, op.scratch(lane))
          .Run(first, first + rows);
    });
  };
  return {layout.end, compute,
          heads * head_floats * int64_t{sizeof(float)} + k[0] * int64_t{sizeof(ClosedSpan)}};
}

}  // namespace moe::cpu::highway
