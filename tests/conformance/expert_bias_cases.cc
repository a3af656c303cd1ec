#include "ops/select/probe/routing.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

// Three tokens choose the experts 2, 0 and 2, so the rows are those of the tokens 1, 0 and 2.
Routing ThreeTokens() { return Routing::Of(ByToken(Ints({3, 1}, {2, 0, 2})), 3); }
Operand ThreeRows() { return ByToken(Floats({3, 2}, {1, 2, 3, 4, 5, 6})); }

std::vector<Routing> RandomRoutings(Random& random) {
  return {Routing::Uniform(random, 0, 2, 3), Routing::Uniform(random, 23, 3, 41, 5),
          Routing::WithCounts(random, {150, 0, 1, 33}, 2)};
}

void GroupedBiasGrad(Suite& suite) {
  const Operand offsets = ThreeTokens().offsets;
  suite.run({.name = "by_hand",
             .inputs = {ThreeRows(), offsets},
             .expected = {Floats({3, 2}, {1, 2, 0, 0, 8, 10})}});
  suite.run({.name = "by_hand_weighted",
             .inputs = {ThreeRows(), offsets, ByToken(Floats({3, 1}, {2, 0.5, -1}))},
             .expected = {Floats({3, 2}, {2, 4, 0, 0, -3.5, -4})}});
  for (const Routing& routing : RandomRoutings(suite.random)) {
    for (const int64_t columns : {13, 520}) {
      Case test{Cat(routing.Name(), "_N", columns),
                {routing.Rows(suite.random, columns), routing.offsets}};
      suite.run(test);
      test.name += "_weighted";
      test.inputs.push_back(routing.Rows(suite.random, 1));
      suite.run(test);
    }
  }
}

void RoutedBiasGrad(Suite& suite) {
  const Routing three = ThreeTokens();
  suite.run({.name = "by_hand",
             .inputs = {ThreeRows(), Floats({3, 2}, {1, -1, 9, 9, 2, 0.5}),
                        ByToken(Floats({3, 1}, {0.25, 0.5, 0.75})), three.offsets, three.places,
                        ByToken(Floats({3, 1}, {10, 20, 30}))},
             .expected = {Floats({3, 1}, {9, 28, 43}), Floats({3, 1}, {0.5, 0.25, 0.75})}});
  Random& random = suite.random;
  for (const Routing& routing : RandomRoutings(random)) {
    for (const int64_t columns : {13, 520}) {
      suite.run(
          {.name = Cat(routing.Name(), "_N", columns),
           .inputs = {routing.Rows(random, columns), random.Weights({routing.experts, columns}),
                      ByToken(random.Values(routing.ids.dims)), routing.offsets, routing.places,
                      routing.Rows(random, 1)},
           .rows_in_use = {{0, routing.rows_in_use}, {1, routing.rows_in_use}}});
    }
  }
}

}  // namespace

CaseList ExpertBiasCases() {
  return {{"grouped_bias_grad", GroupedBiasGrad}, {"routed_bias_grad", RoutedBiasGrad}};
}

}  // namespace moe::conformance
