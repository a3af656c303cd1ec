// The way from the fused projection to q, k and v, and back.

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/rotation.h"

namespace moe::cpu::reference {
namespace {

// The queries, keys or values of one token. `operands` are (qkv, positions, frequencies, q_weight,
// k_weight), and `part` is 0, 1 or 2.
class HeadPart {
 public:
  HeadPart(const Launch& op, const Tensor* operands, int part, int64_t q_columns,
           int64_t kv_columns, int64_t row)
      : first(part == 0 ? 0 : q_columns + (part - 1) * kv_columns),
        columns(part == 0 ? q_columns : kv_columns),
        normed(part < 2 && operands[3 + part].present()),
        span(normed ? operands[3 + part].dims[0] : columns),
        operands_(operands),
        part_(part),
        row_(row),
        epsilon_(op.attributes.Float("epsilon")),
        limit_(static_cast<float>(op.attributes.Float("limit"))),
        rope_scale_(op.attributes.Float("rope_scale")),
        shape_{std::max(op.attributes.Int("head_size"), 2 * operands[2].dims[0]), 0,
               operands[2].dims[0], false} {}

  double Input(int64_t i) const { return Matrix(operands_[0])(row_, first + i); }
  double Weight(int64_t i) const { return normed ? Matrix(operands_[3 + part_])[i % span] : 1; }
  // Of the span that begins at `start`.
  double Factor(int64_t start) const {
    return normed ? InverseRms(Matrix(operands_[0]), row_, first + start, span, epsilon_) : 1;
  }

  double Output(int64_t i, double factor) const {
    return Turned(i, 1, [&](int64_t j) {
      return Clamped(Input(j) * factor * Weight(j), limit_ == 0 ? INFINITY : limit_);
    });
  }

  // The gradient of the norm's result, from `dy`, that of the part's output.
  double BeforeClamp(const Tensor& dy, int64_t i, double factor) const {
    const bool passes = limit_ == 0 || std::abs(Input(i) * factor * Weight(i)) <= limit_;
    return passes ? Turned(i, -1, [&](int64_t j) { return Matrix(dy)(row_, j); }) : 0;
  }

  const int64_t first;
  const int64_t columns;
  const bool normed;
  const int64_t span;

 private:
  template <typename Before>
  double Turned(int64_t i, int direction, Before before) const {
    const int64_t place = shape_.PlaceOf(i), step = shape_.ToPartner(place);
    if (part_ == 2 || place < 0) return before(i);
    const double angle = static_cast<float>(direction * operands_[1].as<const int32_t>()[row_]) *
                         static_cast<float>(Matrix(operands_[2])[shape_.PairOf(place)]);
    const double partner = step > 0 ? -before(i + step) : before(i + step);
    return rope_scale_ * (before(i) * std::cos(angle) + partner * std::sin(angle));
  }

  const Tensor* operands_;
  int part_;
  int64_t row_;
  double epsilon_;
  double limit_;
  double rope_scale_;
  RopeShape shape_;
};

HeadPart GradientPart(const Launch& op, int part, int64_t row) {
  return {op, &op.in(3), part, op.in(0).columns(), op.in(1).columns(), row};
}

void SumNormWeightGradient(const Launch& op, int part, double* sums) {
  const int64_t length = op.out(1 + part).dims[0];
  std::fill_n(sums, length, 0);
  for (int64_t row = 0; row < op.in(0).rows().Live(); ++row) {
    const HeadPart heads = GradientPart(op, part, row);
    for (int64_t start = 0; start < heads.columns; start += length) {
      const double factor = heads.Factor(start);
      for (int64_t i = start; i < start + length; ++i) {
        sums[i - start] += heads.BeforeClamp(op.in(part), i, factor) * heads.Input(i) * factor;
      }
    }
  }
  op.Generate(op.out(1 + part), [&](int64_t i, int64_t) { return sums[i]; });
}

}  // namespace

void SplitHeads(const Launch& op) {
  op.ParallelFor(3 * op.out().rows().Live(), [&](int64_t task) {
    const int64_t row = task / 3;
    const int part = static_cast<int>(task % 3);
    const HeadPart heads(op, &op.in(0), part, op.out(0).columns(), op.out(1).columns(), row);
    for (int64_t start = 0; start < heads.columns; start += heads.span) {
      const double factor = heads.Factor(start);
      for (int64_t i = start; i < start + heads.span; ++i) {
        Matrix(op.out(part)).Set(row, i, heads.Output(i, factor));
      }
    }
  });
}

void SplitHeadsGrad(const Launch& op) {
  const Matrix dqkv(op.out());
  op.ParallelFor(3 * op.out().rows().Live(), [&](int64_t task) {
    const int64_t row = task / 3;
    const int part = static_cast<int>(task % 3);
    const HeadPart heads = GradientPart(op, part, row);
    for (int64_t start = 0; start < heads.columns; start += heads.span) {
      const int64_t end = start + heads.span;
      const double factor = heads.Factor(start);
      const auto weighted = [&](int64_t i) {
        return heads.BeforeClamp(op.in(part), i, factor) * heads.Weight(i);
      };
      double along = 0;
      for (int64_t i = start; heads.normed && i < end; ++i) along += weighted(i) * heads.Input(i);
      along *= factor * factor / heads.span;
      for (int64_t i = start; i < end; ++i) {
        const double projected = heads.normed ? heads.Input(i) * along : 0;
        dqkv.Set(row, heads.first + i, factor * (weighted(i) - projected));
      }
    }
  });
  if (!op.in(6).present()) return;
  for (const int part : {0, 1}) {
    SumNormWeightGradient(op, part, static_cast<double*>(op.call.workspace));
  }
}

int64_t SplitHeadsGradWorkspace(const Problem& problem) {
  return problem.outputs[0].columns() * int64_t{sizeof(double)};
}

}  // namespace moe::cpu::reference
