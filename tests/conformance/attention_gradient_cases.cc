#include <cmath>
#include <numbers>

#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

const float kLog3 = std::log(3.F);

Operand Rows(Suite& suite, Shape shape) {
  return ByToken(suite.random.Values({shape.rows, shape.columns}, 1));
}

void AttentionGrad(Suite& suite) {
  // Row 1 weighs its keys 1/4 and 3/4. Row 2 begins another sequence.
  const auto column = [](std::vector<float> values) {
    return ByToken(Floats({3, 1}, std::move(values)));
  };
  suite.run({.name = "by_hand",
             .inputs = {column({1, 4, 2}), column({4, 7, 5}), column({1, 1, 1}), column({0, 1, 0}),
                        column({4, 8, 5}), ByToken(Ints({3}, {0, 1, 0}))},
             .attributes = {{"head_size", 1}, {"scale", std::log(3.0)}},
             .expected = {Floats({3, 1}, {0, 3 * kLog3, 0}),
                          Floats({3, 1}, {-3 * kLog3, 3 * kLog3, 0}), Floats({3, 1}, {2, 3, 2})}});

  struct Heads {
    int64_t kv_heads, group, size;
  };
  std::vector<std::vector<int>> batches = {{}, {1}, {17, 1, 70, 2}};
  if (suite.large) batches.push_back({300, 129});
  for (const auto [kv_heads, group, size] : {Heads{2, 2, 64}, {2, 3, 24}, {1, 2, 7}, {1, 1, 256}}) {
    for (const std::vector<int>& lengths : batches) {
      // The first sequence starts midway, so its positions reach back before row 0.
      std::vector<int32_t> positions;
      for (const int length : lengths) {
        const int start = positions.empty() ? 9 : 0;
        for (int i = 0; i < length; ++i) positions.push_back(start + i);
      }
      const int64_t rows = std::ssize(positions);
      const Shape q{rows, kv_heads * group * size}, kv{rows, kv_heads * size};
      for (const int window : {0, 19}) {
        suite.run({Cat(q.name(), "_heads_of_", size, "_window_", window),
                   {Rows(suite, q), Rows(suite, q), Rows(suite, q), Rows(suite, kv),
                    Rows(suite, kv), ByToken(Ints({rows}, positions))},
                   {{"head_size", size}, {"scale", 1.3 / std::sqrt(size)}, {"window", window}}});
      }
    }
  }
}

}  // namespace

CaseList AttentionGradientCases() { return {{"attention_grad", AttentionGrad}}; }

}  // namespace moe::conformance
