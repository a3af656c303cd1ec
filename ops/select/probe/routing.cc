#include "ops/select/probe/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moe::probe {
namespace {

constexpr int32_t kWildIndex = 0x7FA57FA5;
constexpr double kClearGap = 1e-5;

// Sorts them, and says whether the first `count` lead their successors clearly.
bool LeadClearly(std::vector<double>& ranks, int count) {
  std::ranges::sort(ranks, std::greater());
  for (int k = 1; k <= count && k < ranks.size(); ++k) {
    if (ranks[k - 1] - ranks[k] < kClearGap) return false;
  }
  return true;
}

bool ChoiceIsClear(const std::vector<float>& logits, const Operand& bias,
                   const RouteOptions& options) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<std::vector<double>> groups(options.groups);
  for (size_t expert = 0; expert < logits.size(); ++expert) {
    const double power = std::exp(double{logits[expert]});
    const double score = power / (options.sigmoid ? 1 + power : total);
    groups[expert * groups.size() / logits.size()].push_back(
        score + (bias.present() ? bias.floats[expert] : 0));
  }
  const auto rank_of = [&](const std::vector<double>& group) {
    return group[0] + (options.best_two ? group[1] : 0);
  };
  for (std::vector<double>& group : groups) std::ranges::sort(group, std::greater());
  std::ranges::sort(groups, std::greater(), rank_of);
  std::vector<double> of_groups, open;
  for (const std::vector<double>& group : groups) {
    if (std::ssize(of_groups) < options.top_groups)
      open.insert(open.end(), group.begin(), group.end());
    of_groups.push_back(rank_of(group));
  }
  return LeadClearly(of_groups, options.top_groups) && LeadClearly(open, options.top_k);
}

}  // namespace

Routing Routing::Uniform(Random& random, int64_t tokens, int64_t top_k, int64_t experts,
                         int drop_one_in) {
  std::vector<int32_t> order = random.Permutation(experts), ids;
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t k = 0; k < top_k; ++k) {
      std::swap(order[k], order[k + random.Below(experts - k)]);
      const bool dropped = drop_one_in > 0 && random.Below(drop_one_in) == 0;
      ids.push_back(!dropped ? order[k] : token % 2 == 0 ? -1 : experts);
    }
  }
  return Of(Ints({tokens, top_k}, ids), experts);
}

Routing Routing::WithCounts(Random& random, const std::vector<int>& counts, int64_t top_k) {
  const int64_t tokens = std::accumulate(counts.begin(), counts.end(), 0) / top_k + 1;
  const std::vector<int32_t> slots = random.Permutation(tokens * top_k);
  std::vector<int32_t> ids(slots.size(), -1);
  for (int expert = 0, next = 0; expert < counts.size(); ++expert) {
    for (int i = 0; i < counts[expert]; ++i) ids[slots[next++]] = expert;
  }
  return Of(Ints({tokens, top_k}, ids), std::ssize(counts));
}

Routing Routing::Of(Operand ids, int64_t experts) {
  const int64_t top_k = ids.dims[1];
  const int64_t pairs = ids.dims.Count();
  std::vector<std::vector<int32_t>> pairs_of(experts);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    if (ids.ints[pair] >= 0 && ids.ints[pair] < experts) pairs_of[ids.ints[pair]].push_back(pair);
  }
  std::vector<int32_t> offsets = {0}, sources(pairs, kWildIndex), places(pairs, -1);
  int32_t row = 0;
  for (const std::vector<int32_t>& group : pairs_of) {
    for (const int32_t pair : group) {
      sources[row] = pair / top_k;
      places[pair] = row++;
    }
    offsets.push_back(row);
  }
  const Dims dims = ids.dims;
  return {.tokens = dims[0],
          .top_k = top_k,
          .experts = experts,
          .rows_in_use = row,
          .ids = ByToken(std::move(ids)),
          .offsets = Ints({experts + 1}, offsets),
          .sources = ByToken(Ints({pairs}, sources), top_k),
          .places = ByToken(Ints(dims, places))};
}

Operand Routing::Rows(Random& random, int64_t columns) const {
  Operand rows = random.Values({tokens * top_k, columns});
  std::fill(rows.floats.begin() + rows_in_use * columns, rows.floats.end(), NAN);
  return ByToken(std::move(rows), top_k);
}

Attributes AttributesOf(const RouteOptions& options) {
  return {{"top_k", int64_t{options.top_k}},
          {"score", std::string(options.sigmoid ? "sigmoid" : "softmax")},
          {"renormalise", options.renormalise},
          {"scale", double{options.scale}},
          {"groups", int64_t{options.groups}},
          {"top_groups", int64_t{options.top_groups}},
          {"group_score", std::string(options.best_two ? "best_two" : "best")}};
}

Operand ClearLogits(Random& random, int64_t tokens, int64_t experts, const Operand& bias,
                    const RouteOptions& options) {
  std::vector<float> logits;
  while (std::ssize(logits) < tokens * experts) {
    const std::vector<float> row = random.Values({experts}, 1.5).floats;
    // Without a bias the logits themselves are compared, which involves no rounding.
    if ((bias.present() || options.best_two) && !ChoiceIsClear(row, bias, options)) continue;
    logits.insert(logits.end(), row.begin(), row.end());
  }
  return ByToken(Floats({tokens, experts}, logits));
}

}  // namespace moe::probe
