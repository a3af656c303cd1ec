// The router, and the ops that move rows to and from the experts.

#include <array>
#include <cmath>

#include "ops/select/probe/routing.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

constexpr float kInf = INFINITY;

void RouteByHand(Suite& suite) {
  const Operand quarters = ByToken(Floats({1, 3}, {0, std::log(5.F), std::log(2.F)}));
  suite.run({.name = "scale_applies_once",
             .inputs = {quarters},
             .attributes = AttributesOf({.top_k = 2, .renormalise = false, .scale = 2.5}),
             .expected = {Ints({1, 2}, {1, 2}), Floats({1, 2}, {2.5 * 5 / 8, 2.5 * 2 / 8})}});
  suite.run({.name = "replay_is_held_in_range",
             .inputs = {quarters, kAbsent, ByToken(Ints({1, 2}, {7, -1}))},
             .attributes = AttributesOf({.top_k = 2}),
             .expected = {Ints({1, 2}, {2, 0}), Floats({1, 2}, {2 / 3.F, 1 / 3.F})}});
  suite.run({.name = "ties_go_to_the_lower_id",
             .inputs = {ByToken(Filled({1, 384}, 0))},
             .attributes = AttributesOf({.top_k = 8}),
             .expected = {Ints({1, 8}, {0, 1, 2, 3, 4, 5, 6, 7}), Filled({1, 8}, 0.125)}});
  suite.run({.name = "zeros_of_both_signs_tie",
             .inputs = {ByToken(Floats({1, 4}, {-1, -0.F, 0.F, -0.F}))},
             .attributes = AttributesOf({.top_k = 2}),
             .expected = {Ints({1, 2}, {1, 2}), Filled({1, 2}, 0.5)}});
  // Scores near 1e-8 vanish when added to the bias, so they cannot be recovered from the sum.
  suite.run(
      {.name = "bias_only_steers",
       .inputs = {ByToken(Floats({1, 4}, {-17, -18, -19, -20})), Floats({4}, {12, 12.001, 11, 11})},
       .attributes = AttributesOf({.top_k = 2, .sigmoid = true}),
       .expected = {Ints({1, 2}, {1, 0}), Floats({1, 2}, {0.26894142, 0.73105858})}});
  suite.run({.name = "all_scores_zero",
             .inputs = {ByToken(Filled({1, 4}, -1000))},
             .attributes = AttributesOf({.top_k = 2, .sigmoid = true}),
             .expected = {Ints({1, 2}, {0, 1}), Filled({1, 2}, 0)}});

  const Operand non_finite =
      ByToken(Floats({5, 8}, {NAN,   NAN,   NAN,   NAN,   NAN,   NAN,   NAN,   NAN,    //
                              NAN,   1,     2,     3,     0,     0,     0,     0,      //
                              -kInf, -kInf, -kInf, -kInf, -kInf, -kInf, -kInf, -kInf,  //
                              0,     1,     0,     0,     0,     kInf,  0,     0,      //
                              0,     0,     0,     0,     1,     0,     2,     0}));
  suite.run({.name = "non_finite_rows",
             .inputs = {non_finite, kAbsent, kAbsent, Ints({1}, {10})},
             .attributes = AttributesOf({.top_k = 2}),
             .expected = {Ints({5, 2}, {0, 1, 3, 2, 0, 1, 5, 1, 6, 4}),
                          Floats({5, 2},
                                 {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, 0.73105858, 0.26894142}),
                          Ints({1}, {14})},
             .nan_rows_are_free = true});
  suite.run({.name = "non_finite_rows_with_bias",
             .inputs = {non_finite, suite.random.Values({8}, 0.1), kAbsent, Ints({1}, {0})},
             .attributes = AttributesOf({.top_k = 2, .sigmoid = true}),
             .nan_rows_are_free = true});
}

void RouteInGroups(Suite& suite) {
  // The first group has the best expert, and the second the best two. Every score is 0.5.
  for (const bool best_two : {false, true}) {
    suite.run({.name = Cat("groups_by_hand_", best_two),
               .inputs = {ByToken(Filled({1, 6}, 0)), Floats({6}, {-9, -1, -2, -3, -2.5, -7})},
               .attributes =
                   AttributesOf({.top_k = 2, .sigmoid = true, .groups = 3, .best_two = best_two}),
               .expected = {Ints({1, 2}, best_two ? std::vector{2, 3} : std::vector{1, 0}),
                            Filled({1, 2}, 0.5)}});
    suite.run(
        {.name = Cat("tied_groups_", best_two),
         .inputs = {ByToken(Floats({2, 6}, {0, 0, 0, 0, 0, 0, NAN, NAN, NAN, NAN, NAN, NAN}))},
         .attributes =
             AttributesOf({.top_k = 3, .groups = 3, .top_groups = 2, .best_two = best_two}),
         .expected = {Ints({2, 3}, {0, 1, 2, 0, 1, 2}),
                      Floats({2, 3}, {1 / 3.F, 1 / 3.F, 1 / 3.F, NAN, NAN, NAN})},
         .nan_rows_are_free = true});
  }
  for (const auto [experts, groups, top_groups] :
       {std::array{256, 8, 4}, {160, 8, 3}, {15, 3, 2}, {64, 32, 5}, {1000, 5, 1}, {40, 1, 1}}) {
    for (const bool best_two : {false, true}) {
      const RouteOptions options{.top_k = 8,
                                 .sigmoid = best_two,
                                 .groups = groups,
                                 .top_groups = top_groups,
                                 .best_two = best_two};
      const Operand bias = best_two ? suite.random.Values({experts}, 0.1) : kAbsent;
      suite.run({Cat("E", experts, "_in_", groups, "_groups_", best_two),
                 {ClearLogits(suite.random, 21, experts, bias, options), bias},
                 AttributesOf(options)});
    }
  }
}

void Route(Suite& suite) {
  RouteByHand(suite);
  RouteInGroups(suite);
  struct Shape {
    int64_t tokens, experts;
    int top_k;
  };
  for (const auto [tokens, experts, top_k] : {Shape{0, 8, 2},
                                              {1, 1, 1},
                                              {1, 128, 8},
                                              {7, 5, 5},
                                              {9, 33, 4},
                                              {300, 32, 8},
                                              {33, 60, 4},
                                              {19, 256, 8},
                                              {11, 384, 8},
                                              {13, 1024, 32},
                                              {2100, 64, 8}}) {
    const auto run = [&](std::string_view kind, RouteOptions options, const Operand& bias,
                         const Operand& replay) {
      options.top_k = top_k;
      suite.run({Cat(kind, "_T", tokens, "_k", top_k, "_E", experts),
                 {ClearLogits(suite.random, tokens, experts, bias, options), bias, replay},
                 AttributesOf(options)});
    };
    const Operand bias = suite.random.Values({experts}, 0.1);
    const Operand replay = Routing::Uniform(suite.random, tokens, top_k, experts).ids;
    run("softmax", {.scale = 2.5}, kAbsent, kAbsent);
    run("softmax_bias", {.renormalise = false}, bias, kAbsent);
    run("sigmoid", {.sigmoid = true, .renormalise = false, .scale = 0.7}, kAbsent, kAbsent);
    run("sigmoid_bias", {.sigmoid = true, .scale = 2.5}, bias, kAbsent);
    run("replay", {.renormalise = false}, bias, replay);
  }

  Operand coarse = suite.random.Values({40, 200});
  for (float& logit : coarse.floats) logit = std::round(logit);
  suite.run({"many_ties", {ByToken(coarse)}, AttributesOf({.top_k = 16})});
  suite.run({"large_logits",
             {ByToken(suite.random.Values({9, 64}, 3, 500))},
             AttributesOf({.top_k = 8})});
}

// Routings for the ep_ ops.
std::vector<Routing> Routings(Random& random) {
  return {Routing::Uniform(random, 0, 2, 4),
          Routing::Uniform(random, 1, 1, 1),
          Routing::Uniform(random, 1, 8, 128),
          Routing::Uniform(random, 5, 2, 4, /*drop_one_in=*/1),
          Routing::WithCounts(random, {5, 0, 9, 3, 0, 1}, 2),
          Routing::Uniform(random, 37, 3, 7, /*drop_one_in=*/4),
          Routing::Uniform(random, 9, 32, 1024),
          Routing::Uniform(random, 256, 8, 64)};
}

void EpPrepare(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Ints({3, 2}, {2, 0, -1, 2, 0, 4}))},
             .attributes = {{"experts", 4}},
             .expected = {Ints({5}, {0, 2, 2, 4, 4}), Ints({4}, {0, 2, 0, 1}),
                          Ints({3, 2}, {2, 0, -1, 3, 1, -1})},
             .rows_in_use = {{1, 4}}});
  const auto run = [&](const Routing& routing) {
    suite.run({.name = routing.Name(),
               .inputs = {routing.ids},
               .attributes = {{"experts", routing.experts}},
               .rows_in_use = {{1, routing.rows_in_use}},
               .heavy = routing.tokens > 1000});
  };
  Random& random = suite.random;
  for (const Routing& routing : Routings(random)) run(routing);
  for (const int64_t tokens : {4, 16, 128, 129, 1000, 4096}) {
    run(Routing::Uniform(random, tokens, 8, 128, /*drop_one_in=*/50));
  }
  run(Routing::WithCounts(random, {0, 0, 5000, 0}, 4));
  run(Routing::Uniform(random, 1100, 32, 1024));
  run(Routing::Uniform(random, 40000, 8, 96, /*drop_one_in=*/100));
  run(Routing::Uniform(random, 40000, 1, 3));
  if (suite.large) run(Routing::Uniform(random, 20000, 32, 1024));
}

void EpDispatch(Suite& suite) {
  const Routing small = Routing::Of(Ints({2, 2}, {1, -1, 0, 1}), 2);
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({2, 1}, {5, 7})), small.offsets, small.sources, small.places},
       .expected = {Floats({3, 1}, {7, 5, 7})},
       .rows_in_use = {{0, 3}}});
  for (const Routing& routing : Routings(suite.random)) {
    for (const int64_t hidden : {13, 72, routing.tokens < 10 ? 2880 : 256}) {
      suite.run({.name = Cat(routing.Name(), "_H", hidden),
                 .inputs = {ByToken(suite.random.Values({routing.tokens, hidden})), routing.offsets,
                            routing.sources, routing.places},
                 .rows_in_use = {{0, routing.rows_in_use}},
                 .exact = true});
    }
  }
}

void EpCombine(Suite& suite) {
  // A slot without a row is skipped, not multiplied by zero, so its weight may be anything.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({4, 1}, {1, 10, 100, NAN}), 2),
                        ByToken(Floats({2, 2}, {0.5, NAN, 2, 0.25})),
                        ByToken(Ints({2, 2}, {1, -1, 0, 2}))},
             .expected = {Floats({2, 1}, {5, 27})}});
  for (const Routing& routing : Routings(suite.random)) {
    for (const int64_t hidden : {13, 72, routing.tokens < 10 ? 2880 : 256}) {
      suite.run({Cat(routing.Name(), "_H", hidden),
                 {routing.Rows(suite.random, hidden),
                  ByToken(suite.random.Values(routing.ids.dims, 0.2, 0.4)), routing.places}});
    }
  }
}

}  // namespace

CaseList RoutingCases() {
  return {{"route", Route},
          {"ep_prepare", EpPrepare},
          {"ep_dispatch", EpDispatch},
          {"ep_combine", EpCombine}};
}

}  // namespace moe::conformance
