// The ops that differentiation makes.

#include <algorithm>
#include <array>

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/routing.h"

namespace moe::cpu::reference {
namespace {

// Column i of (row `row` of x) times the matrix that starts at row `first` of `weights`.
double TimesColumn(const Matrix& x, int64_t row, const Matrix& weights, int64_t first, int64_t i) {
  double sum = 0;
  for (int64_t j = 0; j < x.columns(); ++j) sum += x(row, j) * weights(first + j, i);
  return sum;
}

// The product of column i of `a` and column j of `b`, over the rows [begin, end).
double ColumnDot(const Matrix& a, int64_t i, const Matrix& b, int64_t j, int64_t begin,
                 int64_t end) {
  double sum = 0;
  for (int64_t row = begin; row < end; ++row) sum += a(row, i) * b(row, j);
  return sum;
}

// Sets both halves of `dx` for unit i of a row, whose activation has the gradient `dy`.
void SetGatedGradient(const Glu& glu, const Matrix& dx, const Matrix& x, int64_t row, int64_t i,
                      double dy) {
  const int64_t width = x.columns() / 2;
  const double gate = x(row, i), up = x(row, width + i);
  const double limit = glu.limit == 0 ? INFINITY : glu.limit;
  const double low = gate > limit ? limit : gate, steep = glu.slope * low;
  const double of_gate =
      (Clamped(up, limit) + glu.shift) * Sigmoid(steep) * (1 + steep * Sigmoid(-steep));
  dx.Set(row, i, gate > limit ? 0 : dy * of_gate);
  dx.Set(row, width + i, std::abs(up) > limit ? 0 : dy * low * Sigmoid(steep));
}

// The results of routed_swiglu_grad, for the gradients g(row, unit).
template <typename Gradients>
void SetRoutedGradients(const Launch& op, const Tensor& kept, const Tensor& mixing,
                        const Tensor& places, const Gradients& g) {
  const Matrix x(kept), weights(mixing);
  const Matrix dx(op.out(0)), weighted(op.out(1)), row_scalars(op.out(2));
  const int64_t width = weighted.columns();
  const Glu glu = GluOf(op.attributes);
  op.ParallelFor(places.rows().Live() * weights.columns(), [&](int64_t slot) {
    const int32_t row = places.as<const int32_t>()[slot];
    if (row < 0) return;
    double dweight = 0;
    for (int64_t i = 0; i < width; ++i) {
      const double gradient = g(row, i);
      const double activation = Gated(glu, x(row, i), x(row, width + i));
      dweight += gradient * activation;
      weighted.Set(row, i, weights[slot] * activation);
      SetGatedGradient(glu, dx, x, row, i, weights[slot] * gradient);
    }
    row_scalars.Set(row, 0, dweight);
  });
}

}  // namespace

void LinearInputGrad(const Launch& op) {
  const Matrix dy(op.in(0)), weight(op.in(1));
  const double scale = op.attributes.Float("scale");
  op.Generate(op.out(),
              [&](int64_t row, int64_t i) { return scale * TimesColumn(dy, row, weight, 0, i); });
}

void LinearWeightGrad(const Launch& op) {
  const Matrix dy(op.in(0)), x(op.in(1));
  const double scale = op.attributes.Float("scale");
  const int64_t rows = op.in(0).rows().Live();
  op.Generate(op.out(),
              [&](int64_t o, int64_t i) { return scale * ColumnDot(dy, o, x, i, 0, rows); });
}

void GroupedInputGrad(const Launch& op) {
  const Matrix x(op.in(0)), weights(op.in(1), op.in(1).dims[2]);
  GenerateGrouped(op, op.in(2), [&](int64_t expert, int64_t row, int64_t i) {
    return TimesColumn(x, row, weights, expert * x.columns(), i);
  });
}

void GroupedWeightGrad(const Launch& op) {
  const Matrix dy(op.in(0)), x(op.in(1));
  const auto* offsets = op.in(2).as<const int32_t>();
  const auto* sources = op.in(3).as<const int32_t>();
  const bool gathers_dy = op.attributes.Bool("gathers_dy");
  const Tensor& carry = op.in(4);
  op.Generate(op.out(), [&](int64_t expert, int64_t element) {
    const int64_t o = element / x.columns(), i = element % x.columns();
    double sum = carry.present() ? Matrix(carry)(expert, element) : 0;
    for (int64_t row = offsets[expert]; row < offsets[expert + 1]; ++row) {
      const int64_t token = sources ? sources[row] : row;
      sum += gathers_dy ? dy(token, o) * x(row, i) : dy(row, o) * x(token, i);
    }
    return sum;
  });
}

void GroupedBiasGrad(const Launch& op) {
  const Matrix dy(op.in(0)), row_weights(op.in(2));
  const auto* offsets = op.in(1).as<const int32_t>();
  op.Generate(op.out(), [&](int64_t expert, int64_t i) {
    double sum = 0;
    for (int64_t row = offsets[expert]; row < offsets[expert + 1]; ++row) {
      sum += (op.in(2).present() ? row_weights[row] : 1) * dy(row, i);
    }
    return sum;
  });
}

void RoutedBiasGrad(const Launch& op) {
  const Matrix dy(op.in(0)), bias(op.in(1)), weights(op.in(2)), row_scalars(op.in(5));
  const auto* offsets = op.in(3).as<const int32_t>();
  op.ParallelFor(op.in(4).rows().Live() * weights.columns(), [&](int64_t slot) {
    const int32_t row = op.in(4).as<const int32_t>()[slot];
    if (row < 0) return;
    const int64_t expert = std::upper_bound(offsets, offsets + op.in(1).dims[0], row) - offsets - 1;
    Matrix(op.out(0)).Set(row, 0, row_scalars[row] + Dot(dy, row, bias, expert));
    Matrix(op.out(1)).Set(row, 0, weights[slot]);
  });
}

void SwigluGrad(const Launch& op) {
  const Matrix dy(op.in(0)), x(op.in(1)), dx(op.out());
  const Glu glu = GluOf(op.attributes);
  op.ParallelFor(op.out().rows().Live(), [&](int64_t row) {
    for (int64_t i = 0; i < dy.columns(); ++i) SetGatedGradient(glu, dx, x, row, i, dy(row, i));
  });
}

void GroupedSwigluGrad(const Launch& op) {
  const Matrix dy(op.in(0)), w_out(op.in(1), op.in(1).dims[2]);
  const auto* offsets = op.in(2).as<const int32_t>();
  const auto* sources = op.in(3).as<const int32_t>();
  SetRoutedGradients(op, op.in(4), op.in(5), op.in(6), [&](int64_t row, int64_t i) {
    const int64_t expert = std::upper_bound(offsets, offsets + op.in(1).dims[0], row) - offsets - 1;
    return TimesColumn(dy, sources ? sources[row] : row, w_out, expert * dy.columns(), i);
  });
}

void RoutedSwigluGrad(const Launch& op) {
  SetRoutedGradients(op, op.in(1), op.in(2), op.in(5), Matrix(op.in(0)));
}

void SigmoidGateGrad(const Launch& op) {
  const Matrix dy(op.in(0)), x(op.in(1)), gate(op.in(2));
  op.Generate(op.out(0), [&](int64_t row, int64_t i) { return Sigmoid(gate[row]) * dy(row, i); });
  op.Generate(op.out(1), [&](int64_t row, int64_t) {
    return Sigmoid(gate[row]) * Sigmoid(-gate[row]) * Dot(dy, row, x, row);
  });
}

void EpDispatchGrad(const Launch& op) {
  const Matrix rows(op.in(0)), row_scalars(op.in(1));
  const auto* places = op.in(2).as<const int32_t>();
  const int64_t top_k = op.in(2).columns();
  const auto of_slot = [&](const Matrix& matrix, int64_t token, int64_t k, int64_t i) {
    const int32_t place = places[token * top_k + k];
    return place < 0 ? 0 : matrix(place, i);
  };
  op.Generate(op.out(0), [&](int64_t token, int64_t i) {
    double sum = 0;
    for (int64_t k = 0; k < top_k; ++k) sum += of_slot(rows, token, k, i);
    return sum;
  });
  op.Generate(op.out(1),
              [&](int64_t token, int64_t k) { return of_slot(row_scalars, token, k, 0); });
}

void RouteGrad(const Launch& op) {
  const RouteOptions options = RouteOptionsOf(op.attributes);
  const Matrix dweights(op.in(0)), dlogits(op.out());
  const int experts = op.in(1).columns();
  const int top_k = options.top_k;

  op.ParallelFor(op.out().rows().Live(), [&](int64_t token) {
    const float* logits = op.in(1).as<const float>() + token * experts;
    const Scores scores = ScoresOf(logits, experts, options.sigmoid);
    std::array<int, kMaxTopK> ids{};
    double chosen = kRenormaliseEpsilon;
    for (int k = 0; k < top_k; ++k) {
      ids[k] = std::clamp(op.in(2).as<const int32_t>()[token * top_k + k], 0, experts - 1);
      chosen += scores[ids[k]];
    }
    const auto share = [&](int k) { return scores[ids[k]] / (options.renormalise ? chosen : 1); };

    Scores gradients{};
    double total = 0;
    for (int k = 0; k < top_k; ++k) {
      double lead = options.renormalise ? 0 : dweights(token, k);
      for (int j = 0; options.renormalise && j < top_k; ++j) {
        lead += share(j) * (dweights(token, k) - dweights(token, j));
      }
      const double gradient = options.scale * share(k) * lead;
      gradients[ids[k]] += gradient * (options.sigmoid ? Sigmoid(-logits[ids[k]]) : 1);
      total += gradient;
    }
    const bool coupled = !options.sigmoid && !options.renormalise;
    for (int e = 0; e < experts; ++e) {
      dlogits.Set(token, e, gradients[e] - (coupled ? scores[e] * total : 0));
    }
  });
}

}  // namespace moe::cpu::reference
