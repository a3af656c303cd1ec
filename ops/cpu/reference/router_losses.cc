// A router's balance loss and z-loss, and their gradient.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {
namespace {

// One token's part of the losses, before the weight and the mean over the tokens.
struct TokenLosses {
  Scores shares{};  // p
  double balance = 0;
  double log_sum = 0;
};

// The operands that router_losses and its gradient have in common.
struct BalancedRouter {
  explicit BalancedRouter(const Launch& op)
      : logits(op.in(0)),
        mask(op.in(2).as<const int32_t>()),
        rows(op.in(0).rows().Live()),
        experts(static_cast<int>(logits.columns())),
        sigmoid(op.attributes.String("score") == "sigmoid") {
    const Matrix counts(op.in(1));
    const auto top_k = static_cast<double>(op.attributes.Int("top_k"));
    double choices = 0;
    for (int e = 0; e < experts; ++e) choices += counts[e];
    const double tokens = std::max(choices / top_k, 1.0);
    for (int e = 0; e < experts; ++e) loads[e] = experts * counts[e] / (top_k * tokens);
    scale = op.attributes.Float("weight") / tokens;
  }

  TokenLosses Of(int64_t row) const {
    TokenLosses token;
    double largest = -INFINITY, exponentials = 0, scores = 0;
    for (int e = 0; e < experts; ++e) largest = std::max(largest, logits(row, e));
    for (int e = 0; e < experts; ++e) {
      const double exponential = std::exp(logits(row, e) - largest);
      token.shares[e] = sigmoid ? Sigmoid(logits(row, e)) : exponential;
      exponentials += exponential;
      scores += token.shares[e];
    }
    for (int e = 0; e < experts; ++e) {
      token.shares[e] /= scores;
      token.balance += loads[e] * token.shares[e];
    }
    token.log_sum = largest + std::log(exponentials);
    return token;
  }

  Matrix logits;
  const int32_t* mask;
  int64_t rows;
  int experts;
  bool sigmoid;
  Scores loads{};  // Each expert's count over the mean count.
  double scale;
};

}  // namespace

void CountChoices(const Launch& op) {
  const auto* ids = op.in(0).as<const int32_t>();
  const auto* mask = op.in(1).as<const int32_t>();
  const int64_t top_k = op.in(0).columns(), experts = op.out().dims[0];
  std::array<int64_t, kMaxExperts> counts{};
  for (int64_t i = 0; i < op.in(0).rows().Live() * top_k; ++i) {
    if (mask[i / top_k] != 0 && ids[i] >= 0 && ids[i] < experts) ++counts[ids[i]];
  }
  for (int e = 0; e < experts; ++e) Matrix(op.out()).Set(e, 0, static_cast<double>(counts[e]));
}

void RouterLosses(const Launch& op) {
  const BalancedRouter router(op);
  std::array<double, 2> sums{};
  for (int64_t row = 0; row < router.rows; ++row) {
    if (router.mask[row] == 0) continue;
    const TokenLosses token = router.Of(row);
    sums[0] += token.balance;
    sums[1] += token.log_sum * token.log_sum;
  }
  for (int i = 0; i < sums.size(); ++i) {
    const double carry = op.in(3).present() ? Matrix(op.in(3))[i] : 0;
    Matrix(op.out()).Set(i, 0, carry + router.scale * sums[i]);
  }
}

void RouterLossesGrad(const Launch& op) {
  const BalancedRouter router(op);
  const Matrix dlosses(op.in(3)), dlogits(op.out());
  op.ParallelFor(router.rows, [&](int64_t row) {
    if (router.mask[row] == 0) {
      for (int e = 0; e < router.experts; ++e) dlogits.Set(row, e, 0);
      return;
    }
    const TokenLosses token = router.Of(row);
    for (int e = 0; e < router.experts; ++e) {
      const double logit = router.logits(row, e);
      const double slope = router.sigmoid ? Sigmoid(-logit) : 1;  // Of the score's logarithm.
      const double dbalance = slope * token.shares[e] * (router.loads[e] - token.balance);
      const double dz = 2 * token.log_sum * std::exp(logit - token.log_sum);
      dlogits.Set(row, e, router.scale * (dlosses[0] * dbalance + dlosses[1] * dz));
    }
  });
}

}  // namespace moe::cpu::reference
