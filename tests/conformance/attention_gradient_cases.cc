#include <cmath>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"
#include "tests/conformance/tiled_attention.h"

namespace moe::conformance {
namespace {

const float kLog3 = std::log(3.F);

Operand RandomHeads(Suite& suite, const Dims& dims) { return ByToken(suite.random.Values(dims)); }

void AttentionGrad(Suite& suite) {
  // Row 1 weighs its keys 1/4 and 3/4. Row 2 begins another sequence.
  const auto column = [](std::vector<float> values) {
    return ByToken(Floats({3, 1}, std::move(values)));
  };
  Case by_hand{.name = "by_hand",
               .inputs = {column({1, 4, 2}), column({4, 7, 5}), column({1, 1, 1}),
                          column({0, 1, 0}), column({4, 8, 5}), ByToken(Ints({3}, {0, 1, 0}))},
               .attributes = {{"head_size", 1}, {"scale", std::log(3.0)}},
               .expected = {Floats({3, 1}, {0, 3 * kLog3, 0}),
                            Floats({3, 1}, {-3 * kLog3, 3 * kLog3, 0}), Floats({3, 1}, {2, 3, 2})}};
  suite.run(by_hand);
  // They are taken as given: twice the true sums halve every weight.
  by_hand.name = "by_hand_with_log_sums";
  by_hand.inputs.push_back(column({std::log(2.F), std::log(8.F), std::log(2.F)}));
  for (Operand& gradient : by_hand.expected) {
    for (float& value : gradient.floats) value /= 2;
  }
  suite.run(by_hand);

  std::vector<std::vector<int>> batches = {{}, {1}, {17, 1, 70, 2}};
  if (suite.large) batches.push_back({300, 129});
  for (const Heads heads : {Heads{2, 2, 64}, {2, 3, 24}, {1, 2, 7}, {1, 1, 256}}) {
    for (const std::vector<int>& lengths : batches) {
      // The first sequence starts midway, so its positions reach back before row 0.
      std::vector<int32_t> positions;
      for (const int length : lengths) {
        const int start = positions.empty() ? 9 : 0;
        for (int i = 0; i < length; ++i) positions.push_back(start + i);
      }
      const int64_t rows = std::ssize(positions);
      const Dims q = {rows, heads.q_columns()}, kv = {rows, heads.kv_columns()};
      for (const int window : {0, 19}) {
        suite.run(
            {Cat(rows, "x", q[1], "_heads_of_", heads.size, "_window_", window),
             {RandomHeads(suite, q), RandomHeads(suite, q), RandomHeads(suite, q),
              RandomHeads(suite, kv), RandomHeads(suite, kv), ByToken(Ints({rows}, positions))},
             {{"head_size", heads.size}, {"scale", heads.scale()}, {"window", window}}});
      }
    }
  }

  const auto run_backward = [&](Case test) {
    const Dims q = test.inputs[0].dims;
    const Dims out = {q[0], q[1] / test.inputs[1].dims[1] * test.inputs[2].dims[1]};
    test.inputs.insert(test.inputs.begin(), {RandomHeads(suite, out), RandomHeads(suite, out)});
    suite.run(test);
    // Made-up ones suit only scores of the usual size.
    if (test.name.starts_with("sharp")) return;
    test.name += "_with_log_sums";
    const int64_t heads = q[1] / test.attributes.Int("head_size");
    test.inputs.push_back(ByToken(suite.random.Values({q[0], heads}, 0.3, 4)));
    suite.run(test);
  };
  ForEachShortValues(suite.random, run_backward);
  if (suite.large) ForEachTiledAttention(suite.random, run_backward);
}

}  // namespace

CaseList AttentionGradientCases() { return {{"attention_grad", AttentionGrad}}; }

}  // namespace moe::conformance
