// The gradients of attention: one pass by query and one by key, so that each sum has one writer.

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/paging.h"

namespace moe::cpu::reference {
namespace {

// What the pass by query leaves in the workspace for the pass by key.
struct QueryTotals {
  double log_sum;  // Of the exponentials of its scores.
  double dy_dot_out;
};

// Every matrix has a head for a row, and a query or a key is an index of such a row.
class Backward {
 public:
  explicit Backward(const Launch& op)
      : op_(op),
        size_(op.attributes.Int("head_size")),
        heads_(op.in(2).columns() / size_),
        kv_heads_(op.in(3).columns() / size_),
        window_(static_cast<int>(op.attributes.Int("window"))),
        scale_(op.attributes.Float("scale")),
        dy_(op.in(0), op.in(0).columns() / heads_),
        q_(op.in(2), size_),
        k_(op.in(3), size_),
        v_(op.in(4), dy_.columns()),
        totals_(static_cast<QueryTotals*>(op.call.workspace)) {}

  void Run() const {
    const int64_t rows = op_.in(0).rows().Live();
    op_.ParallelFor(rows * heads_, [&](int64_t query) { OfQuery(query); });
    op_.ParallelFor(rows * kv_heads_, [&](int64_t key) { OfKey(key, rows); });
    if (op_.in(7).present()) op_.ParallelFor(heads_, [&](int64_t head) { OfSink(head, rows); });
  }

 private:
  using Head = std::array<double, kMaxHeadSize>;

  double LogSum(int64_t query, int64_t first, int64_t last) const {
    if (op_.in(6).present()) return op_.in(6).as<const float>()[query];
    const double sink = op_.in(7).present() ? Matrix(op_.in(7))[query % heads_] : -INFINITY;
    double largest = sink;
    for (int64_t key = first; key <= last; key += kv_heads_) {
      largest = std::max(largest, Score(query, key));
    }
    double total = std::exp(sink - largest);
    for (int64_t key = first; key <= last; key += kv_heads_) {
      total += std::exp(Score(query, key) - largest);
    }
    return largest + std::log(total);
  }

  void OfQuery(int64_t query) const {
    const int64_t row = query / heads_;
    const int64_t kv_head = query % heads_ / group();
    const int64_t first = FirstRowSeenBy(row) * kv_heads_ + kv_head;
    const int64_t last = row * kv_heads_ + kv_head;
    totals_[query] = {LogSum(query, first, last),
                      Dot(dy_, query, Matrix(op_.in(1), dy_.columns()), query)};

    Head dq{};
    for (int64_t key = first; key <= last; key += kv_heads_) {
      AddRow(dq, Weight(query, key) * Lead(query, key), k_, key);
    }
    Store(Matrix(op_.out(0), size_), query, dq);
  }

  void OfKey(int64_t key, int64_t rows) const {
    const int64_t key_row = key / kv_heads_;
    Head dk{}, dv{};
    for (int64_t row = key_row; row < rows; ++row) {
      if (FirstRowSeenBy(row) > key_row) continue;
      const int64_t first = row * heads_ + key % kv_heads_ * group();
      for (int64_t query = first; query < first + group(); ++query) {
        const double weight = Weight(query, key);
        AddRow(dk, weight * Lead(query, key), q_, query);
        AddRow(dv, weight, dy_, query);
      }
    }
    Store(Matrix(op_.out(1), size_), key, dk);
    Store(Matrix(op_.out(2), v_.columns()), key, dv);
  }

  void OfSink(int64_t head, int64_t rows) const {
    const double sink = Matrix(op_.in(7))[head];
    double sum = 0;
    for (int64_t query = head; query < rows * heads_; query += heads_) {
      sum -= std::exp(sink - totals_[query].log_sum) * totals_[query].dy_dot_out;
    }
    Matrix(op_.out(3)).Set(head, 0, sum);
  }

  int64_t group() const { return heads_ / kv_heads_; }

  int64_t FirstRowSeenBy(int64_t row) const {
    const int past = std::clamp<int64_t>(op_.in(5).as<const int32_t>()[row], 0, row);
    return row - past + FirstVisible(past, window_);
  }

  double Score(int64_t query, int64_t key) const { return scale_ * Dot(q_, query, k_, key); }
  double Weight(int64_t query, int64_t key) const {
    return std::exp(Score(query, key) - totals_[query].log_sum);
  }
  // The gradient of q . k, over the key's weight.
  double Lead(int64_t query, int64_t key) const {
    return scale_ * (Dot(dy_, query, v_, key) - totals_[query].dy_dot_out);
  }

  static void AddRow(Head& sum, double factor, const Matrix& x, int64_t row) {
    for (int64_t i = 0; i < x.columns(); ++i) sum[i] += factor * x(row, i);
  }
  static void Store(const Matrix& matrix, int64_t row, const Head& head) {
    for (int64_t i = 0; i < matrix.columns(); ++i) matrix.Set(row, i, head[i]);
  }

  const Launch& op_;
  int64_t size_, heads_, kv_heads_;
  int window_;
  double scale_;
  Matrix dy_, q_, k_, v_;
  QueryTotals* totals_;
};

}  // namespace

void AttentionGrad(const Launch& op) { Backward(op).Run(); }

int64_t AttentionGradWorkspace(const Problem& problem) {
  const int64_t queries = problem.inputs[2].dims.Count() / problem.attributes.Int("head_size");
  return queries * int64_t{sizeof(QueryTotals)};
}

}  // namespace moe::cpu::reference
