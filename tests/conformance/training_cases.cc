// The optimisers, the routers' losses and the rows that are kept for backward.

#include <algorithm>
#include <cmath>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

// Less than a vector, whole vectors with a tail, and the work of several threads or blocks.
const Dims kFlatShapes[] = {{1, 3}, {13, 7}, {1, 256}, {131, 257}};

Operand Three(float a, float b, float c) { return Floats({1, 3}, {a, b, c}); }

std::string UnevenResult(const Results& results) {
  for (const Operand& result : results) {
    if (std::ranges::count(result.floats, result.floats[0]) == result.dims.Count()) continue;
    return "equal elements got different results";
  }
  return "";
}

// What holds for any optimiser. The second of its moments must not be negative.
void OptimiserCases(Suite& suite, int moments) {
  const auto inputs = [&](float squares, float max_norm, const std::function<Operand()>& next) {
    std::vector all = {next(), Floats({1}, {squares}), ThirdStep(0.3, max_norm), next()};
    for (int i = 0; i < moments; ++i) all.push_back(i == 1 ? Squared(next()) : next());
    return all;
  };
  for (const Dims& dims : kFlatShapes) {
    const auto random = [&] { return suite.random.Values(dims); };
    suite.run({Cat("clipped_", dims), inputs(9, 2, random)});
    suite.run({Cat("under_the_limit_", dims),
               inputs(9, 4, random),
               {{"decays", false}, {"f32_output", true}}});
  }
  for (int i = 0; i < 8; ++i) {
    const auto even = [&] { return Filled({5, 7}, suite.random.Values({1}).floats[0]); };
    suite.run({.name = "anywhere", .inputs = inputs(7, 2, even), .check = UnevenResult});
  }
  for (const float squares : {INFINITY, NAN}) {
    const auto ones = [] { return Filled({5, 7}, 1); };
    Case skipped = {.name = Cat("skipped_at_", squares),
                    .inputs = inputs(squares, std::isnan(squares) ? 2 : 0, ones),
                    .expected = Results(2 + moments, ones()),
                    .exact = true};
    skipped.inputs[0].floats[3] = squares;
    suite.run(skipped);
  }
}

// The results are those of PyTorch's AdamW after clip_grad_norm_, in float64.
void AdamwCases(Suite& suite) {
  const auto inputs = [](float max_norm) {
    return std::vector{Three(3, -4, 0),   Floats({1}, {25}),   ThirdStep(0.5, max_norm),
                       Three(1, -2, 0.5), Three(0.5, 0.25, 0), Three(0.25, 1, 0)};
  };
  const Operand clipped = Three(0.80731499, -1.9087212, 0.475);
  suite.run({.name = "clipped",
             .inputs = inputs(2),
             .expected = {clipped, clipped, Three(0.57, 0.065, 0), Three(0.3095, 1.078, 0)}});
  const Operand plain = Three(0.87400431, -1.9815701, 0.5);
  suite.run({.name = "plain",
             .inputs = inputs(0),
             .attributes = {{"decays", false}, {"f32_output", true}},
             .expected = {plain, plain, Three(0.75, -0.175, 0), Three(0.6875, 1.75, 0)}});
  OptimiserCases(suite, 2);
}

void SgdCases(Suite& suite) {
  const Operand gradient = Three(3, -4, 0), squares = Floats({1}, {25}), master = Three(1, -2, 4);
  suite.run({.name = "by_hand",
             .inputs = {gradient, squares, ThirdStep(0.5, 0), master},
             .expected = {Three(0.65, -1.5, 3.8), Three(0.65, -1.5, 3.8)}});
  suite.run({.name = "momentum",
             .inputs = {gradient, squares, ThirdStep(0.5, 2.5), master, Three(2, 8, -6)},
             .expected = {Three(0.7, -2.1, 4.1), Three(0.7, -2.1, 4.1), Three(3, 1, -1)}});
  OptimiserCases(suite, 0);
  OptimiserCases(suite, 1);
}

void AddIntoCases(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {Floats({2}, {1, 2}), Floats({2}, {0x1p-20, -8})},
             .expected = {Floats({2}, {1 + 0x1p-20, -6})},
             .exact = true});
  for (const Dims& dims : {Dims{45}, Dims{3, 16, 24}, Dims{131, 257}}) {
    suite.run({Cat(dims), {suite.random.Values(dims), suite.random.Values(dims)}});
  }
  for (const int64_t rows : {0, 5}) {
    const auto by_token = [&] { return ByToken(suite.random.Values({rows, 7})); };
    suite.run({Cat(rows, "_tokens"), {by_token(), by_token()}});
  }
}

void SumSquaresCases(Suite& suite) {
  suite.run({.name = "by_hand", .inputs = {Three(3, -4, 0)}, .expected = {Floats({1}, {25})}});
  suite.run({.name = "carried",
             .inputs = {Three(3, -4, 0), Floats({1}, {7})},
             .expected = {Floats({1}, {32})}});
  for (const float wild : {-INFINITY, NAN, 1e30F}) {
    Operand x = Filled({9, 256}, 1);
    x.floats[1234] = wild;
    suite.run({.name = Cat(wild), .inputs = {x}, .expected = {Floats({1}, {wild * wild})}});
  }
  for (const Dims& dims : kFlatShapes) {
    suite.run({Cat(dims), {suite.random.Values(dims), Floats({1}, {3})}});
  }
  if (!suite.large) return;
  suite.run({.name = "long",
             .inputs = {Filled({70'001, 257}, 0.5)},
             .expected = {Floats({1}, {70'001 * 257 / 4.0})},
             .heavy = true});
}

struct RouterShape {
  int64_t tokens, top_k, experts;
  std::string name() const { return Cat("T", tokens, "_k", top_k, "_E", experts); }
};
constexpr RouterShape kRouterShapes[] = {{0, 2, 8},   {1, 1, 1},     {5, 2, 7},
                                         {70, 8, 40}, {19, 8, 1024}, {4200, 2, 4}};

// A third of the rows are masked.
Operand RowMask(Suite& suite, int64_t tokens) { return ByToken(suite.random.Indices({tokens}, 3)); }

void CountChoicesCases(Suite& suite) {
  const auto by_hand = [&](const char* name, std::vector<int32_t> mask, std::vector<float> counts) {
    suite.run({.name = name,
               .inputs = {ByToken(Ints({4, 2}, {0, 2, 1, 2, 2, -1, 3, 0})),
                          ByToken(Ints({4}, std::move(mask)))},
               .attributes = {{"experts", 3}},
               .expected = {Floats({3}, std::move(counts))},
               .exact = true});
  };
  by_hand("by_hand", {1, 0, -5, 1}, {2, 0, 2});
  by_hand("all_masked", {0, 0, 0, 0}, {0, 0, 0});
  const auto random = [&](RouterShape shape) {
    suite.run({.name = shape.name(),
               .inputs = {ByToken(suite.random.Indices({shape.tokens, shape.top_k}, shape.experts)),
                          RowMask(suite, shape.tokens)},
               .attributes = {{"experts", shape.experts}},
               .exact = true});
  };
  for (const RouterShape shape : kRouterShapes) random(shape);
  if (suite.large) random({20'000, 8, 32});
}

// The counts are those of a larger batch, and masked rows hold NaN. `last` is the fourth operand.
void RandomRouterCases(Suite& suite, const Operand& last) {
  for (const RouterShape shape : kRouterShapes) {
    const Operand mask = RowMask(suite, shape.tokens);
    Operand logits = ByToken(suite.random.Values({shape.tokens, shape.experts}, 2));
    for (int64_t i = 0; i < logits.dims.Count(); ++i) {
      if (mask.ints[i / shape.experts] == 0) logits.floats[i] = NAN;
    }
    Operand counts = Filled({shape.experts}, 0);
    for (int64_t i = 0; i < 2 * shape.tokens * shape.top_k; ++i) {
      ++counts.floats[suite.random.Below(1 + suite.random.Below(shape.experts))];
    }
    for (const char* score : {"softmax", "sigmoid"}) {
      suite.run({Cat(score, "_", shape.name()),
                 {logits, counts, mask, last},
                 RouterLossAttributes(shape.top_k, score, 0.7)});
    }
  }
}

void RouterLossesCases(Suite& suite) {
  // The first row's softmax is (1/4, 3/4), and its sigmoids over their sum are (2/5, 3/5).
  const Operand logits = ByToken(Floats({2, 2}, {0, std::log(3.F), NAN, INFINITY}));
  const Operand counts = Floats({2}, {6, 2}), mask = ByToken(Ints({2}, {1, 0}));
  const float z = std::log(4.F) * std::log(4.F) / 4;
  suite.run({.name = "softmax",
             .inputs = {logits, counts, mask},
             .attributes = RouterLossAttributes(2, "softmax", 1),
             .expected = {Floats({2}, {0.1875, z})}});
  suite.run({.name = "sigmoid",
             .inputs = {logits, counts, mask, Floats({2}, {1, 2})},
             .attributes = RouterLossAttributes(2, "sigmoid", 2),
             .expected = {Floats({2}, {1.45, 2 + 2 * z})}});
  suite.run({.name = "all_masked",
             .inputs = {logits, Filled({2}, 0), ByToken(Ints({2}, {0, 0}))},
             .attributes = RouterLossAttributes(2, "softmax", 1),
             .expected = {Filled({2}, 0)},
             .exact = true});
  RandomRouterCases(suite, Floats({2}, {0.25, 0.5}));
}

// The results are PyTorch's, in float64. The second row's sigmoids are all 0 in f32.
void RouterLossesGradCases(Suite& suite) {
  const Operand logits = ByToken(Floats({3, 3}, {1, -1, 0.5, -200, -201, -203, NAN, NAN, NAN}));
  const Operand dlosses = Floats({2}, {2, 0.001});
  const auto recorded = [&](const char* score, std::vector<float> dlogits) {
    dlogits.insert(dlogits.end(), {-0.011079988, -0.028403893, -0.010428866, 0, 0, 0});
    suite.run({.name = score,
               .inputs = {logits, Floats({3}, {4, 3, 1}), ByToken(Ints({3}, {1, 1, 0})), dlosses},
               .attributes = RouterLossAttributes(2, score, 0.5),
               .expected = {Floats({3, 3}, std::move(dlogits))}});
  };
  recorded("softmax", {0.060628109, 0.00092116181, -0.061160532});
  recorded("sigmoid", {0.015182075, 0.0036283461, -0.022722172});
  suite.run({.name = "all_masked",
             .inputs = {logits, Filled({3}, 0), ByToken(Ints({3}, {0, 0, 0})), dlosses},
             .attributes = RouterLossAttributes(2, "softmax", 1),
             .expected = {Filled({3, 3}, 0)},
             .exact = true});
  RandomRouterCases(suite, Floats({2}, {3, 0.25}));
}

// Calls run(name, routing, rows kept for each token, columns). The capacity is less than the rows
// in use, or more.
template <typename Run>
void ForCapacities(Suite& suite, Run run) {
  for (const int64_t tokens : {0, 1, 37, suite.large ? 4000 : 150}) {
    const Routing routing = Routing::Uniform(suite.random, tokens, 4, 300, 3);
    for (const int64_t kept : {1, 4}) {
      for (const int64_t columns : {7, 520}) {
        run(Cat(routing.Name(), "_keeps_", kept, "x", columns), routing, kept, columns);
      }
    }
  }
}

void KeepRowsCases(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({4, 1}, {1, 2, 3, NAN}), 2), Ints({3}, {0, 1, 3})},
             .attributes = {{"rows", 1}},
             .expected = {Floats({2, 1}, {1, 2})},
             .exact = true});
  ForCapacities(
      suite, [&](std::string name, const Routing& routing, int64_t kept, int64_t columns) {
        suite.run({.name = std::move(name),
                   .inputs = {routing.Rows(suite.random, columns), routing.offsets},
                   .attributes = {{"rows", kept}},
                   .rows_in_use = {{0, std::min(routing.rows_in_use, kept * routing.tokens)}},
                   .exact = true});
      });
}

void LaterOffsetsCases(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Filled({4, 1}, NAN), 2), Ints({5}, {0, 3, 4, 7, 9})},
             .expected = {Ints({5}, {4, 4, 4, 7, 9})}});
  ForCapacities(suite, [&](std::string name, const Routing& routing, int64_t kept, int64_t) {
    suite.run(
        {std::move(name), {ByToken(Filled({kept * routing.tokens, 1}, 0), kept), routing.offsets}});
  });
}

void RestoreRowsCases(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 1}, {1, 2})), Ints({3}, {0, 1, 3}),
                        ByToken(Floats({4, 1}, {NAN, NAN, 3, NAN}), 2)},
             .expected = {Floats({3, 1}, {1, 2, 3})},
             .rows_in_use = {{0, 3}},
             .exact = true});
  ForCapacities(
      suite, [&](std::string name, const Routing& routing, int64_t kept, int64_t columns) {
        suite.run({.name = std::move(name),
                   .inputs = {ByToken(suite.random.Values({kept * routing.tokens, columns}), kept),
                              routing.offsets, routing.Rows(suite.random, columns)},
                   .rows_in_use = {{0, routing.rows_in_use}},
                   .exact = true});
      });
}

}  // namespace

CaseList TrainingCases() {
  return {{"adamw", AdamwCases},
          {"add_into", AddIntoCases},
          {"count_choices", CountChoicesCases},
          {"keep_rows", KeepRowsCases},
          {"later_offsets", LaterOffsetsCases},
          {"restore_rows", RestoreRowsCases},
          {"router_losses", RouterLossesCases},
          {"router_losses_grad", RouterLossesGradCases},
          {"sgd", SgdCases},
          {"sum_squares", SumSquaresCases}};
}

}  // namespace moe::conformance
