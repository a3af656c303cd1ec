// The language-model loss and its gradient.

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/tensor/head_shard.h"

namespace moe::cpu::reference {
namespace {

// logit(row, id) for a shard of a vocabulary, and what is expected of each row.
template <typename Logit>
struct Predictions {
  Logit logit;
  HeadShard shard;
  const Tensor& targets;
  const Tensor& count;

  int32_t Target(int64_t row) const { return targets.as<const int32_t>()[row]; }
  bool Counts(int64_t row) const { return shard.Counts(Target(row)); }
  double Divisor() const { return std::max(*count.as<const int32_t>(), 1); }

  double LogSumExp(int64_t row) const {
    double largest = -INFINITY, total = 0;
    for (int64_t id = 0; id < shard.ids; ++id) largest = std::max(largest, logit(row, id));
    for (int64_t id = 0; id < shard.ids; ++id) total += std::exp(logit(row, id) - largest);
    return largest + std::log(total);
  }

  void Score(const Launch& op) const {
    op.Generate(op.out(1), [&](int64_t row, int64_t) { return Counts(row) ? LogSumExp(row) : 0; });
    const Matrix log_sums(op.out(1));
    double sum = 0;
    for (int64_t row = 0; row < op.out(1).rows().Live(); ++row) {
      if (shard.Holds(Target(row))) sum += log_sums[row] - logit(row, Target(row) - shard.first);
    }
    Matrix(op.out(0)).Set(0, 0, sum / Divisor());
  }

  // Of one logit, for an op whose operands begin with (dloss, log_sums).
  double Gradient(const Launch& op, int64_t row, int64_t id) const {
    if (!Counts(row) || id >= shard.ids) return 0;
    const double chance = std::exp(logit(row, id) - Matrix(op.in(1))[row]);
    return Matrix(op.in(0))[0] / Divisor() * (chance - (shard.first + id == Target(row) ? 1 : 0));
  }
};

// `first` is the index of the operands (logits, targets, count).
auto GivenLogits(const Launch& op, int first) {
  return Predictions<Matrix>{Matrix(op.in(first)), HeadShard::Of({}, op.in(first).columns()),
                             op.in(first + 1), op.in(first + 2)};
}

// `first` is the index of the operands (x, weight, targets, count).
auto HeadLogits(const Launch& op, int first) {
  const auto logit = [x = Matrix(op.in(first)), weight = Matrix(op.in(first + 1)),
                      scale = op.attributes.Float("scale")](int64_t row, int64_t id) {
    return scale * Dot(x, row, weight, id);
  };
  return Predictions<decltype(logit)>{logit, HeadShard::Of(op.attributes, op.in(first + 1).dims[0]),
                                      op.in(first + 2), op.in(first + 3)};
}

// Sets each live row of `result` to scale times the sum of share(row, term) * terms[term]. It takes
// many columns at once, since a share is costly.
template <typename Share>
void SumShares(const Launch& op, const Tensor& result, const Tensor& terms, Share share) {
  constexpr int64_t kColumns = 1024;
  const Matrix y(result), x(terms);
  const double scale = op.attributes.Float("scale");
  op.ParallelFor(result.rows().Live(), [&](int64_t row) {
    for (int64_t first = 0; first < y.columns(); first += kColumns) {
      const int64_t columns = std::min(kColumns, y.columns() - first);
      std::array<double, kColumns> sums{};
      for (int64_t term = 0; term < terms.rows().Live(); ++term) {
        const double weight = share(row, term);
        for (int64_t i = 0; i < columns; ++i) sums[i] += weight * x(term, first + i);
      }
      for (int64_t i = 0; i < columns; ++i) y.Set(row, first + i, scale * sums[i]);
    }
  });
}

}  // namespace

void CrossEntropy(const Launch& op) { GivenLogits(op, 0).Score(op); }

void CrossEntropyGrad(const Launch& op) {
  const auto logits = GivenLogits(op, 2);
  op.Generate(op.out(), [&](int64_t row, int64_t id) { return logits.Gradient(op, row, id); });
}

void HeadLoss(const Launch& op) { HeadLogits(op, 0).Score(op); }

void HeadLossGrad(const Launch& op) {
  const auto logits = HeadLogits(op, 2);
  SumShares(op, op.out(0), op.in(3),
            [&](int64_t row, int64_t id) { return logits.Gradient(op, row, id); });
  if (!op.out(1).present()) return;
  SumShares(op, op.out(1), op.in(2),
            [&](int64_t id, int64_t row) { return logits.Gradient(op, row, id); });
}

}  // namespace moe::cpu::reference
