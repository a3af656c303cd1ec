// The MoE layer.

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <numeric>

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/routing.h"

namespace moe::cpu::reference {
namespace {

// Each is (-rank, id), so that sorting puts the best first.
using Candidate = std::pair<float, int>;

// Moves the experts of the best groups to the front, and counts them.
int KeepBestGroups(const RouteOptions& options, Candidate* order, int experts) {
  if (options.top_groups == options.groups) return experts;
  const std::ptrdiff_t size = experts / options.groups;
  std::array<Candidate, kMaxExpertGroups> groups;
  for (int group = 0; group < options.groups; ++group) {
    Candidate* const members = order + group * size;
    std::partial_sort(members, members + (options.best_two ? 2 : 1), members + size);
    const float rank = -members[0].first - (options.best_two ? members[1].first : 0);
    groups[group] = {-NanAsLowest(rank), group};
  }
  std::sort(groups.begin(), groups.begin() + options.groups);
  std::bitset<kMaxExpertGroups> closed;
  for (int i = options.top_groups; i < options.groups; ++i) closed.set(groups[i].second);
  const auto is_closed = [&](const Candidate& expert) { return closed.test(expert.second / size); };
  return static_cast<int>(std::remove_if(order, order + experts, is_closed) - order);
}

// The product of `x` with the experts' weights, and its bias.
class ExpertProduct {
 public:
  ExpertProduct(const Matrix& x, const Tensor& weights, const Tensor& bias)
      : x_(x), weights_(weights, x.columns()), bias_(bias), outputs_(weights.dims[1]) {}

  double operator()(int64_t expert, int64_t row, int64_t i) const {
    return Dot(x_, row, weights_, expert * outputs_ + i) + OrZero(bias_, expert * outputs_ + i);
  }

 private:
  Matrix x_, weights_;
  const Tensor& bias_;
  int64_t outputs_;
};

}  // namespace

Scores ScoresOf(const float* logits, int experts, bool sigmoid) {
  Scores scores{};
  double largest = -INFINITY;
  for (int e = 0; e < experts; ++e) largest = std::max<double>(largest, logits[e]);
  for (int e = 0; e < experts; ++e) {
    scores[e] = sigmoid ? Sigmoid(logits[e]) : std::exp(logits[e] - largest);
  }
  const double total = sigmoid ? 1 : std::reduce(scores.begin(), scores.begin() + experts);
  for (int e = 0; e < experts; ++e) scores[e] /= total;
  return scores;
}

void RouteTokens(const Launch& op, int first) {
  const RouteOptions options = RouteOptionsOf(op.attributes);
  const Tensor& bias = op.in(first + 1);
  const auto* replay = op.in(first + 2).as<const int32_t>();
  auto* non_finite = op.in(first + 3).as<int64_t>();
  const int experts = op.in(first).columns();
  const int top_k = options.top_k;

  op.ParallelFor(op.out().rows().Live(), [&](int64_t row) {
    const float* logits = op.in(first).as<const float>() + row * experts;
    const Scores scores = ScoresOf(logits, experts, options.sigmoid);
    if (non_finite &&
        std::any_of(logits, logits + experts, [](float x) { return !std::isfinite(x); })) {
      ++std::atomic_ref(*non_finite);
    }

    // Ranks are f32, so that what ties on other devices ties here.
    std::array<Candidate, kMaxExperts> order;
    for (int e = 0; e < experts; ++e) {
      const double unbiased = options.best_two ? scores[e] : logits[e];
      const float rank = bias.present() ? scores[e] + Matrix(bias)[e] : unbiased;
      order[e] = {-NanAsLowest(rank), e};
    }
    const int open = KeepBestGroups(options, order.data(), experts);
    std::partial_sort(order.begin(), order.begin() + top_k, order.begin() + open);

    int32_t* ids = op.out(0).as<int32_t>() + row * top_k;
    double total = kRenormaliseEpsilon;
    for (int k = 0; k < top_k; ++k) {
      ids[k] = replay ? std::clamp(replay[row * top_k + k], 0, experts - 1) : order[k].second;
      total += scores[ids[k]];
    }
    const double factor = options.scale / (options.renormalise ? total : 1);
    for (int k = 0; k < top_k; ++k) Matrix(op.out(1)).Set(row, k, scores[ids[k]] * factor);
  });
}

void Route(const Launch& op) { RouteTokens(op, 0); }

void EpPrepare(const Launch& op) {
  const auto* ids = op.in(0).as<const int32_t>();
  auto* offsets = op.out(0).as<int32_t>();
  auto* sources = op.out(1).as<int32_t>();
  auto* places = op.out(2).as<int32_t>();
  const int64_t experts = op.attributes.Int("experts");
  const int64_t top_k = op.in(0).columns();
  const int64_t pairs = op.in(0).rows().Live() * top_k;

  std::fill_n(places, pairs, -1);
  int32_t rows = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    offsets[expert] = rows;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      if (ids[pair] != expert) continue;
      sources[rows] = pair / top_k;
      places[pair] = rows++;
    }
  }
  offsets[experts] = rows;
}

void EpDispatch(const Launch& op) {
  const Matrix x(op.in(0));
  const auto* sources = op.in(2).as<const int32_t>();
  GenerateGrouped(op, op.in(1),
                  [&](int64_t, int64_t row, int64_t i) { return x(sources[row], i); });
}

void GroupedGemm(const Launch& op) {
  GenerateGrouped(op, op.in(2), ExpertProduct(Matrix(op.in(0)), op.in(1), op.in(3)));
}

void GroupedSwiglu(const Launch& op) {
  const ExpertProduct product(Matrix(op.in(0)), op.in(1), op.in(4));
  const Glu glu = GluOf(op.attributes);
  const auto* sources = op.in(3).as<const int32_t>();
  GenerateGrouped(op, op.in(2), [&](int64_t expert, int64_t row, int64_t i) {
    return HiddenUnit(glu, product, op.out().dims[1], expert, sources ? sources[row] : row, i);
  });
}

void KeepingSwiglu(const Launch& op) {
  const ExpertProduct product(Matrix(op.in(0)), op.in(1), op.in(4));
  const Glu glu = GluOf(op.attributes);
  const auto* sources = op.in(3).as<const int32_t>();
  const Matrix kept(op.out(1));
  const int64_t width = op.out(0).columns();
  GenerateGrouped(op, op.in(2), [&](int64_t expert, int64_t row, int64_t i) {
    const int64_t token = sources ? sources[row] : row;
    const double gate = product(expert, token, i), up = product(expert, token, width + i);
    kept.Set(row, i, gate);
    kept.Set(row, width + i, up);
    return Gated(glu, gate, up);
  });
}

void EpCombine(const Launch& op) {
  const Matrix rows(op.in(0)), weights(op.in(1));
  const auto* places = op.in(2).as<const int32_t>();
  const int64_t top_k = weights.columns();
  op.Generate(op.out(), [&](int64_t token, int64_t i) {
    double sum = 0;
    for (int64_t k = 0; k < top_k; ++k) {
      const int32_t place = places[token * top_k + k];
      if (place >= 0) sum += weights(token, k) * rows(place, i);
    }
    return sum;
  });
}

// The hidden layers of one token's experts.
int64_t RoutedExpertsWorkspace(const Problem& problem) {
  return problem.outputs[0].columns() * problem.inputs[2].dims[2] * sizeof(float);
}

void RoutedExperts(const Launch& op) {
  const Matrix hidden(Tensor{.data = op.call.workspace}, op.in(2).dims[2]);
  RunRoutedExperts(op, ExpertProduct(Matrix(op.in(0)), op.in(1), op.in(7)), hidden,
                   ExpertProduct(hidden, op.in(2), op.in(8)));
}

}  // namespace moe::cpu::reference
