// The ops that differentiation makes.

#include <algorithm>
#include <cmath>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

const float kLog3 = std::log(3.F);  // Its sigmoid is 3/4.

// Rows that are not in use hold NaN in every case (see Routing::Rows).
std::vector<Routing> Routings(Suite& suite) {
  Random& random = suite.random;
  std::vector routings = {Routing::Uniform(random, 0, 2, 4),
                          Routing::Uniform(random, 1, 1, 1),
                          Routing::Uniform(random, 3, 2, 4, /*drop_one_in=*/1),
                          Routing::WithCounts(random, {5, 0, 9, 3, 0, 1}, 2),
                          Routing::WithCounts(random, {37}, 32),
                          Routing::WithCounts(random, {0, 15, 16, 17, 63, 64, 65, 0}, 3),
                          Routing::Uniform(random, 9, 8, 40, /*drop_one_in=*/5)};
  if (suite.large) {
    routings.push_back(Routing::Uniform(random, 24, 32, 1024));
    routings.push_back(Routing::WithCounts(random, {17, 2500, 0, 257}, 2));
  }
  return routings;
}

// Calls run(name, routing, matrix) for the problems that the grouped gradients share.
template <typename Run>
void ForGroupedProblems(Suite& suite, Run run) {
  for (const Routing& routing : Routings(suite)) {
    for (const Matrix matrix : {Matrix{1, 1}, {16, 16}, {13, 7}, {72, 40}, {67, 131}}) {
      const int64_t work = (routing.rows_in_use + 16 * routing.experts) * matrix.out * matrix.in;
      if (work > (suite.large ? 50'000'000 : 1'200'000)) continue;
      run(Cat(routing.Name(), "_", matrix.in, "_to_", matrix.out), routing, matrix);
    }
  }
  if (!suite.large) return;
  // Several tiles each way, and more tiles than a GPU has multiprocessors.
  run("edges_264_to_600", Routing::WithCounts(suite.random, {1, 255, 0, 257, 64, 700}, 2),
      {600, 264});
  run("many_tiles_520_to_328", Routing::Uniform(suite.random, 700, 8, 66), {328, 520});
}

// Calls run(name, dy, matrix) with both types of dy.
template <typename Run>
void ForDenseProblems(Suite& suite, Run run) {
  for (const int64_t rows : {0, 1, 17, 65, 300}) {
    for (const Matrix matrix : {Matrix{1, 64}, {7, 13}, {32, 32}, {131, 72}, {40, 200}}) {
      if (rows * matrix.out * matrix.in > 300'000 && !suite.large) continue;
      for (const bool f32 : {false, true}) {
        Operand dy = ByToken(suite.random.Values({rows, matrix.out}));
        if (f32) dy.dtype = DType::kF32;
        run(Cat(rows, "x", matrix.in, "_to_", matrix.out, f32 ? "_f32" : ""), dy, matrix);
      }
    }
  }
}

void LinearInputGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 3}, {1, 0, 2})), Floats({3, 2}, {1, 2, 3, 4, 5, 6})},
             .attributes = {{"scale", 0.5}},
             .expected = {Floats({1, 2}, {5.5, 7})}});
  ForDenseProblems(suite, [&](const std::string& name, const Operand& dy, Matrix matrix) {
    suite.run({name, {dy, suite.random.Weights({matrix.out, matrix.in})}, {{"scale", 0.3}}});
  });
}

void LinearWeightGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 3, 4})),
                        ByToken(Floats({2, 3}, {1, 0, 2, 0, 1, 10}))},
             .attributes = {{"scale", 0.5}},
             .expected = {Floats({2, 3}, {0.5, 1.5, 16, 1, 2, 22})}});
  suite.run({.name = "no_rows_give_zeros",
             .inputs = {ByToken(Filled({0, 5}, 0)), ByToken(Filled({0, 70}, 0))},
             .expected = {Filled({5, 70}, 0)},
             .exact = true});
  ForDenseProblems(suite, [&](const std::string& name, const Operand& dy, Matrix matrix) {
    suite.run({name,
               {dy, ByToken(suite.random.Values({dy.dims[0], matrix.in}))},
               {{"scale", 0.3}, {"f32_output", matrix.in % 16 != 0}}});
  });
}

void GroupedInputGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({4, 2}, {1, 2, 3, 4, 5, 6, NAN, NAN})),
                        Floats({3, 2, 2}, {1, 10, 0, 1, NAN, NAN, NAN, NAN, -1, 0, 2, 1}),
                        Ints({4}, {0, 1, 1, 3})},
             .expected = {Floats({3, 2}, {1, 12, 5, 4, 7, 6})},
             .rows_in_use = {{0, 3}}});
  ForGroupedProblems(suite, [&](const std::string& name, const Routing& routing, Matrix matrix) {
    suite.run({.name = name,
               .inputs = {routing.Rows(suite.random, matrix.out),
                          suite.random.Weights({routing.experts, matrix.out, matrix.in}),
                          routing.offsets},
               .rows_in_use = {{0, routing.rows_in_use}}});
  });
}

// What is wrong with the gradients of the experts that have no rows.
std::string EmptyExpertFaults(const Operand& dweights, const std::vector<int32_t>& offsets) {
  const int64_t each = dweights.dims.Count(1);
  for (int expert = 0; expert < dweights.dims[0]; ++expert) {
    const auto own = std::span(dweights.floats).subspan(expert * each, each);
    if (offsets[expert] == offsets[expert + 1] && std::ranges::count(own, 0.F) != each) {
      return Cat("expert ", expert, " has no rows, but a gradient that is not exactly 0");
    }
  }
  return "";
}

void GroupedWeightGradByHand(Suite& suite) {
  const Operand offsets = Ints({4}, {0, 1, 1, 3});
  const Operand sources = ByToken(Ints({4}, {1, 0, 1, 1 << 30}), 2);
  const Operand rows = ByToken(Floats({4, 1}, {2, 3, 10, NAN}), 2);
  const Operand tokens = ByToken(Floats({2, 2}, {1, 2, 3, 4}));
  suite.run({.name = "gathers_x",
             .inputs = {rows, tokens, offsets, sources},
             .expected = {Floats({3, 1, 2}, {6, 8, 0, 0, 33, 46})},
             .exact = true});
  suite.run({.name = "gathers_dy_and_carries",
             .inputs = {tokens, rows, offsets, sources, Floats({3, 2, 1}, {1, 2, 3, 4, 5, 6})},
             .attributes = {{"gathers_dy", true}},
             .expected = {Floats({3, 2, 1}, {7, 10, 3, 4, 38, 52})},
             .exact = true});
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({4, 1}, {2, 3, 10, NAN})),
                  ByToken(Floats({4, 2}, {1, 2, 3, 4, 5, 6, NAN, NAN})), Ints({4}, {0, 1, 1, 3})},
       .expected = {Floats({3, 1, 2}, {2, 4, 0, 0, 59, 72})},
       .exact = true});
}

void GroupedWeightGrad(Suite& suite) {
  GroupedWeightGradByHand(suite);
  int turn = 0;
  ForGroupedProblems(suite, [&](const std::string& name, const Routing& routing, Matrix matrix) {
    ++turn;
    for (const int gathered : {-1, 0, 1}) {
      // The kinds of result take turns, but all meet the edges of the tiles.
      const auto is_due = [&](int kind) {
        return (turn + gathered) % 3 == kind || name.starts_with("edges");
      };
      Case test = WeightGradCase(suite.random, name, routing, matrix, gathered);
      if (is_due(0)) suite.run(test);
      if (is_due(1)) {
        Case rounded{test.name + "_rounded", test.inputs, test.attributes};
        rounded.attributes["f32_output"] = false;
        suite.run(rounded);
      }
      if (is_due(2)) {
        Case carried{test.name + "_carried", test.inputs, test.attributes};
        carried.inputs.push_back(suite.random.Values({routing.experts, matrix.out, matrix.in}));
        suite.run(carried);
      }
      if (matrix.in != 16) continue;
      test.check = [&](const Results& got) {
        return EmptyExpertFaults(got[0], routing.offsets.ints);
      };
      suite.run(test);
    }
  });
}

void SwigluGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 4}, {2, 4, 1, 1})),
                        ByToken(Floats({1, 8}, {0, kLog3, 200, -200, 3, 1, 5, 5}))},
             .expected = {Floats({1, 8}, {3, 3 + 0.75F * kLog3, 5, 0, 0, 3 * kLog3, 200, 0})}});
  for (const int64_t rows : {0, 1, 37}) {
    for (const int64_t width : {4, 13, 72, 2880}) {
      suite.run({Cat(rows, "x", width),
                 {ByToken(suite.random.Values({rows, width})),
                  ByToken(suite.random.Values({rows, 2 * width}, 2))}});
    }
  }
}

void RoutedSwigluGrad(Suite& suite) {
  // The weight of a slot without a row may be anything.
  const Routing small = Routing::Of(Ints({1, 3}, {1, -1, 0}), 2);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({3, 1}, {2, 4, NAN}), 3),
                        ByToken(Floats({3, 2}, {0, 3, 64, 2, NAN, NAN}), 3),
                        ByToken(Floats({1, 3}, {0.25, NAN, 0.5})), small.offsets, small.sources,
                        small.places},
             .expected = {Floats({2, 2}, {1.5, 0, 2, 64}), Floats({2, 1}, {0, 32}),
                          Floats({2, 1}, {0, 512})},
             .rows_in_use = {{0, 2}, {1, 2}, {2, 2}}});
  for (const Routing& routing : Routings(suite)) {
    for (const int64_t width : {13, 72, 264}) {
      const int64_t rows = routing.rows_in_use;
      suite.run(
          {.name = Cat(routing.Name(), "_F", width),
           .inputs = {routing.Rows(suite.random, width), routing.Rows(suite.random, 2 * width),
                      ByToken(suite.random.Values(routing.ids.dims, 0.2, 0.4)), routing.offsets,
                      routing.sources, routing.places},
           .rows_in_use = {{0, rows}, {1, rows}, {2, rows}}});
    }
  }
}

void GroupedSwigluGrad(Suite& suite) {
  // The case of routed_swiglu_grad, whose g is now a product.
  const Routing small = Routing::Of(Ints({1, 3}, {1, -1, 0}), 2);
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({1, 2}, {1, 2})), Floats({2, 2, 1}, {4, -1, -2, 3}), small.offsets,
                  small.sources, ByToken(Floats({3, 2}, {0, 3, 64, 2, NAN, NAN}), 3),
                  ByToken(Floats({1, 3}, {0.25, NAN, 0.5})), small.places},
       .expected = {Floats({2, 2}, {1.5, 0, 2, 64}), Floats({2, 1}, {0, 32}),
                    Floats({2, 1}, {0, 512})},
       .rows_in_use = {{0, 2}, {1, 2}, {2, 2}}});

  Random& random = suite.random;
  const auto run = [&](const std::string& name, const Routing& routing, Matrix matrix) {
    for (const bool gathered : {false, true}) {
      suite.run(SwigluGradCase(random, name, routing, matrix, gathered));
    }
  };
  ForGroupedProblems(suite, run);
  if (!suite.large) return;
  // Deep enough that one tile's epilogue fits within the next one's product.
  run("deep_136_to_1032", Routing::WithCounts(random, std::vector(70, 200), 8), {1032, 136});
}

void SigmoidGateGrad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {4, 8})), ByToken(Floats({1, 2}, {2, 3})),
                        ByToken(Floats({1, 1}, {kLog3}))},
             .expected = {Floats({1, 2}, {3, 6}), Floats({1, 1}, {6})}});
  for (const int64_t rows : {0, 1, 37}) {
    for (const int64_t hidden : {13, 72, 2880}) {
      // The means keep a row's product from cancelling, which would leave only its rounding.
      suite.run({Cat(rows, "x", hidden),
                 {ByToken(suite.random.Values({rows, hidden}, 1, 1)),
                  ByToken(suite.random.Values({rows, hidden}, 1, 1)),
                  ByToken(suite.random.Values({rows, 1}, 3))}});
    }
  }
}

void EpDispatchGrad(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({4, 1}, {1, 10, 100, NAN}), 2),
                  ByToken(Floats({4, 1}, {5, 6, 7, NAN}), 2), ByToken(Ints({2, 2}, {1, -1, 0, 2}))},
       .expected = {Floats({2, 1}, {10, 101}), Floats({2, 2}, {6, 0, 5, 7})},
       .exact = true});
  for (const Routing& routing : Routings(suite)) {
    for (const int64_t hidden : {13, 72}) {
      suite.run(
          {Cat(routing.Name(), "_H", hidden),
           {routing.Rows(suite.random, hidden), routing.Rows(suite.random, 1), routing.places}});
    }
  }
}

void RouteGradByHand(Suite& suite) {
  const auto run = [&](const char* name, std::vector<float> logits, std::vector<int32_t> ids,
                       RouteOptions options, std::vector<float> expected) {
    options.top_k = 2;
    suite.run(
        {.name = name,
         .inputs = {ByToken(Floats({1, 2}, {8, 16})), ByToken(Floats({1, 3}, std::move(logits))),
                    ByToken(Ints({1, 2}, std::move(ids)))},
         .attributes = AttributesOf(options),
         .expected = {Floats({1, 3}, std::move(expected))}});
  };
  const std::vector<float> eighths = {0, std::log(4.F), kLog3};
  run("softmax", eighths, {1, 2}, {.renormalise = false}, {-1.25, -1, 2.25});
  run("follows_the_saved_ids", eighths, {0, 2}, {.scale = 2}, {-3, 0, 3});
  run("ids_are_held_in_range", eighths, {-5, 99}, {.scale = 2}, {-3, 0, 3});
  run("one_expert_twice", {0, 0, 0}, {1, 1}, {.sigmoid = true, .renormalise = false}, {0, 6, 0});
  run("all_scores_zero", {-1000, -1000, -1000}, {0, 1}, {.sigmoid = true}, {0, 0, 0});
}

void RouteGrad(Suite& suite) {
  RouteGradByHand(suite);
  struct Shape {
    int64_t tokens, experts;
    int top_k;
  };
  Random& random = suite.random;
  for (const auto [tokens, experts, top_k] :
       {Shape{0, 8, 2}, {1, 1, 1}, {7, 5, 5}, {9, 33, 1}, {130, 60, 4}, {13, 1024, 32}}) {
    for (const bool sigmoid : {false, true}) {
      for (const bool renormalise : {false, true}) {
        suite.run({Cat(sigmoid ? "sigmoid" : "softmax", renormalise ? "_renormalised" : "", "_T",
                       tokens, "_k", top_k, "_E", experts),
                   {ByToken(random.Values({tokens, top_k})),
                    ByToken(random.Values({tokens, experts}, 1.5)),
                    Routing::Uniform(random, tokens, top_k, experts).ids},
                   AttributesOf({top_k, sigmoid, renormalise, 2.5})});
      }
    }
  }
}

}  // namespace

CaseList GradientCases() {
  return {{"ep_combine_grad", RoutingCases().at("ep_dispatch")},
          {"ep_dispatch_grad", EpDispatchGrad},
          {"grouped_input_grad", GroupedInputGrad},
          {"grouped_swiglu_grad", GroupedSwigluGrad},
          {"grouped_weight_grad", GroupedWeightGrad},
          {"linear_input_grad", LinearInputGrad},
          {"linear_weight_grad", LinearWeightGrad},
          {"route_grad", RouteGrad},
          {"routed_swiglu_grad", RoutedSwigluGrad},
          {"sigmoid_gate_grad", SigmoidGateGrad},
          {"swiglu_grad", SwigluGrad}};
}

}  // namespace moe::conformance
