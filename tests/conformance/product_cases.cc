// The ops that multiply by weights.

#include <algorithm>
#include <cmath>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

// Multiplications from which a case counts as heavy, and from which it needs a large machine.
// Making and moving a weight costs as much as a few dozen of them.
constexpr int64_t kHeavy = 1'500'000;
constexpr int64_t kLarge = 40'000'000;

void Linear(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 2}, {1, 2})), Floats({3, 2}, {1, 2, 3, 4, 5, 6}),
                        Floats({3}, {1, 0, -1})},
             .attributes = {{"scale", 0.5}},
             .expected = {Floats({1, 3}, {3.5, 5.5, 7.5})}});
  int turn = 0;
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 8, 17, 300}) {
    for (const auto [out, in] : {Matrix{1, 64},
                                 {7, 13},
                                 {32, 1024},
                                 {131, 200},
                                 {72, 1027},
                                 {1001, 264},
                                 {256, 2880},
                                 {2051, 1024},
                                 {40, 8200}}) {
      const int64_t work = std::max<int64_t>(rows, 32) * out * in;
      // The eight mixes of the options take turns, and fall on other shapes for each row count.
      const bool bias = (turn & 1) != 0, scaled = (turn & 2) != 0, f32_output = (turn & 4) != 0;
      ++turn;
      if (work > kLarge && !suite.large) continue;
      suite.run(
          {.name = Cat(rows, "x", in, "_to_", out, bias ? "_bias" : "", scaled ? "_scaled" : "",
                       f32_output ? "_f32" : ""),
           .inputs = {ByToken(suite.random.Values({rows, in})), suite.random.Weights({out, in}),
                      bias ? suite.random.Values({out}) : kAbsent},
           .attributes = {{"scale", scaled ? 0.3 : 1.0}, {"f32_output", f32_output}},
           .heavy = work > kHeavy});
    }
  }
}

void NormedLinear(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({1, 2}, {1, -3})), ByToken(Floats({1, 2}, {2, 2})),
                  Floats({2}, {1, 2}), Floats({1, 2}, {3, 4}), Floats({1}, {1})},
       .attributes = {{"branch_scale", 0.5}, {"epsilon", 12.0}, {"scale", 2.0}},
       .expected = {Floats({1, 2}, {2, -2}), Floats({1, 2}, {0.5, -1}), Floats({1, 1}, {-4})}});
  Random& random = suite.random;
  int turn = 0;
  for (const int64_t rows : {0, 1, 1, 3}) {
    for (const auto [out, in] : {Matrix{1, 8}, {131, 200}, {509, 64}, {24, 2880}, {9, 4104}}) {
      const bool with_options = ++turn % 2 == 0;
      suite.run(
          {.name = Cat(rows, "x", in, "_to_", out, with_options ? "_with_options" : ""),
           .inputs = {ByToken(random.Values({rows, in}, 2)), ByToken(random.Values({rows, in})),
                      random.Values({in}, 0.3, 1), random.Weights({out, in}),
                      with_options ? random.Values({out}) : kAbsent},
           .attributes = {{"branch_scale", 0.22},
                          {"epsilon", 0.3},
                          {"scale", with_options ? 0.3 : 1.0},
                          {"f32_output", with_options}},
           // An f32 result follows from normed values that may round either way.
           .least_tolerance = 1e-3});
    }
  }
}

// Calls run(name, routing, matrix, heavy) for the problems that the grouped products share.
template <typename Run>
void ForGroupedProblems(Suite& suite, Run run) {
  Random& random = suite.random;
  const auto add = [&](std::string_view kind, const Routing& routing,
                       std::initializer_list<Matrix> matrices) {
    for (const Matrix matrix : matrices) {
      const int64_t work = (routing.rows_in_use + 16 * routing.experts) * matrix.out * matrix.in;
      if (work > kLarge && !suite.large) continue;
      run(Cat(kind, "_", routing.Name(), "_", matrix.in, "_to_", matrix.out), routing, matrix,
          work > kHeavy);
    }
  };
  add("idle", Routing::Uniform(random, 0, 2, 4), {{64, 64}});
  add("no_row_in_use", Routing::Uniform(random, 3, 2, 4, /*drop_one_in=*/1), {{64, 64}});
  add("empty_experts", Routing::WithCounts(random, {5, 0, 9, 3, 0, 1}, 2),
      {{16, 16}, {40, 72}, {72, 40}, {1, 1}, {13, 7}, {67, 131}, {8, 8}, {192, 2880}});
  add("each_small_count", Routing::WithCounts(random, {1, 2, 3, 4, 5, 6, 7, 8, 12, 13}, 3),
      {{50, 100}, {410, 264}});
  add("one_expert", Routing::WithCounts(random, {37}, 128 / 4), {{128, 128}});
  add("one_token", Routing::Uniform(random, 1, 8, 32), {{200, 72}, {512, 1024}});
  add("tile_edges",
      Routing::WithCounts(random, {0, 1, 17, 255, 256, 257, 0, 63, 64, 65, 128, 129}, 4),
      {{24, 40},
       {9, 33},
       {72, 200},
       {200, 72},
       {35, 51},
       {128, 64},
       {704, 200},
       {200, 704},
       {256, 1024}});
  add("skewed", Routing::WithCounts(random, {17, 2500, 0, 1, 255, 256, 257, 0}, 2),
      {{72, 72}, {136, 1032}, {704, 704}});
  add("experts_40", Routing::Uniform(random, 200, 4, 40, /*drop_one_in=*/9), {{72, 200}});
  add("experts_130", Routing::Uniform(random, 300, 8, 130), {{200, 72}, {384, 256}});
  add("experts_1024", Routing::Uniform(random, 24, 32, 1024), {{24, 16}, {136, 72}});
  // Several times as many tiles as a GPU has multiprocessors, so a persistent block takes several.
  add("many_tiles", Routing::Uniform(random, 2200, 8, 66), {{704, 200}, {512, 1024}});
}

// Groups that start after row 0, as later_offsets makes them. With small whole numbers the sums are
// exact, and a row that is not written keeps the NaN that the trial put there.
void GroupsThatStartLate(Suite& suite) {
  constexpr int64_t kRows = 400, kIn = 16, kOut = 24;
  const auto whole_numbers = [&](const Dims& dims) {
    Operand operand = Filled(dims, 0);
    for (float& value : operand.floats) value = static_cast<float>(suite.random.Below(7) - 3);
    return operand;
  };
  const Operand x = ByToken(whole_numbers({kRows, kIn}));
  const Operand weights = whole_numbers({3, kOut, kIn});
  for (const std::vector<int32_t>& offsets :
       {std::vector{5, 6, 9, 330}, {301, 301, 301, 400}, {77, 77, 77, 77}, {400, 400, 400, 400}}) {
    const auto faults = [&](const Results& got) -> std::string {
      for (int64_t row = 0; row < kRows; ++row) {
        const int64_t expert = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
        const bool in_use = row >= offsets.front() && row < offsets.back();
        for (int64_t o = 0; o < kOut; ++o) {
          float sum = 0;
          for (int64_t i = 0; in_use && i < kIn; ++i) {
            sum += x.floats[row * kIn + i] * weights.floats[(expert * kOut + o) * kIn + i];
          }
          const float y = got[0].floats[row * kOut + o];
          if (in_use ? y != sum : !std::isnan(y)) return Cat("row ", row, " holds ", y);
        }
      }
      return "";
    };
    suite.run({.name = Cat("from_row_", offsets.front(), "_to_", offsets.back()),
               .inputs = {x, weights, Ints({4}, offsets)},
               .check = faults});
  }
}

void GroupedGemm(Suite& suite) {
  GroupsThatStartLate(suite);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({4, 2}, {1, 2, 3, 4, 5, 6, NAN, NAN})),
                        Floats({3, 1, 2}, {1, 10, NAN, NAN, -1, 2}), Ints({4}, {0, 1, 1, 3})},
             .expected = {Floats({3, 1}, {21, 5, 7})},
             .rows_in_use = {{0, 3}}});
  ForGroupedProblems(
      suite, [&](const auto& name, const Routing& routing, Matrix matrix, bool heavy) {
        suite.run({.name = name,
                   .inputs = {routing.Rows(suite.random, matrix.in),
                              suite.random.Weights({routing.experts, matrix.out, matrix.in}),
                              routing.offsets},
                   .rows_in_use = {{0, routing.rows_in_use}},
                   .heavy = heavy});
      });
}

float Silu(float x) { return x / (1 + std::exp(-x)); }

void GroupedSwiglu(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({2, 1}, {1, 2})), Floats({2, 4, 1}, {1, 2, 3, 4, -1, 0, 5, 6}),
                  Ints({3}, {0, 1, 2}), ByToken(Ints({2}, {1, 0}))},
       .expected = {Floats({2, 2}, {Silu(2) * 6, Silu(4) * 8, Silu(-1) * 5, 0})}});
  ForGroupedProblems(suite,
                     [&](const auto& name, const Routing& routing, Matrix matrix, bool heavy) {
                       for (const bool gathered : {false, true}) {
                         // The gather is what models use, so a small machine spends its time there.
                         if (heavy && !gathered && !suite.large) continue;
                         Case test = SwigluCase(suite.random, name, routing, matrix, gathered);
                         test.heavy = heavy;
                         suite.run(test);
                       }
                     });
}

// The cases of grouped_swiglu. Its reference is held to the same written-out values.
void KeepingSwiglu(Suite& suite) {
  Suite lighter = suite;
  lighter.run = [&](Case test) {
    if (test.heavy && !suite.large) return;
    if (!test.expected.empty()) test.expected.push_back(Floats({2, 4}, {2, 4, 6, 8, -1, 0, 5, 6}));
    if (test.rows_in_use.contains(0)) test.rows_in_use[1] = test.rows_in_use[0];
    suite.run(test);
  };
  GroupedSwiglu(lighter);
}

void RoutedExperts(Suite& suite) {
  suite.run(
      {.name = "scale_applies_once",
       .inputs = {ByToken(Floats({1, 1}, {1})), Floats({3, 2, 1}, {1, 2, NAN, NAN, 2, 3}),
                  Floats({3, 1, 1}, {4, NAN, -1}), ByToken(Floats({1, 3}, {0, -5, std::log(3.F)}))},
       .attributes = AttributesOf({.top_k = 2, .scale = 2.5}),
       .expected = {Ints({1, 2}, {2, 0}), Floats({1, 2}, {1.875, 0.625}),
                    Floats({1, 1}, {1.875F * -3 * Silu(2) + 0.625F * 8 * Silu(1)})}});
  struct Layer {
    int64_t hidden, width, experts;
    int top_k;
  };
  Random& random = suite.random;
  for (int turn = 0; const auto [hidden, width, experts, top_k] : {Layer{72, 40, 6, 2},
                                                                   {13, 7, 3, 3},
                                                                   {8, 8, 1, 1},
                                                                   {64, 16, 1024, 32},
                                                                   {200, 136, 60, 4},
                                                                   {2880, 72, 4, 2},
                                                                   {72, 2880, 4, 2},
                                                                   {1024, 512, 32, 8},
                                                                   {2880, 2880, 3, 2}}) {
    const int64_t parameters = 3 * hidden * width * experts;
    if (parameters > kLarge / 10 && !suite.large) continue;
    const bool heavy = parameters > kHeavy / 3;
    Case test{
        .inputs = {kAbsent, random.Weights({experts, 2 * width, hidden}),
                   random.Weights({experts, hidden, width}), kAbsent, kAbsent, kAbsent, kAbsent},
        .heavy = heavy};
    for (const int64_t tokens : {0, 1, 2, 3, 4, 5, 7, 8}) {
      if (heavy && tokens != 1 && tokens != 3 && tokens != 8) continue;
      const bool biased = turn % 3 == 1, replayed = turn % 5 == 2, counted = turn % 2 == 0;
      const RouteOptions options{top_k, biased, turn % 7 != 3, 2.5};
      ++turn;
      test.name = Cat("T", tokens, "_k", top_k, "_E", experts, "_H", hidden, "_F", width,
                      biased ? "_bias" : "", replayed ? "_replay" : "", counted ? "_counter" : "");
      test.attributes = AttributesOf(options);
      test.inputs[0] = ByToken(random.Values({tokens, hidden}));
      test.inputs[4] = biased ? random.Values({experts}, 0.1) : kAbsent;
      test.inputs[3] = ClearLogits(random, tokens, experts, test.inputs[4], options);
      test.inputs[5] = replayed ? Routing::Uniform(random, tokens, top_k, experts).ids : kAbsent;
      test.inputs[6] = counted ? Ints({1}, {3}) : kAbsent;
      suite.run(test);
    }
  }

  Operand logits = random.Values({3, 8});
  std::fill_n(logits.floats.begin(), 8, NAN);
  logits.floats[2 * 8 + 5] = -INFINITY;
  suite.run(
      {.name = "non_finite_rows",
       .inputs = {ByToken(random.Values({3, 64})), random.Weights({8, 64, 64}),
                  random.Weights({8, 64, 32}), ByToken(logits), kAbsent, kAbsent, Ints({1}, {3})},
       .attributes = AttributesOf({.top_k = 2}),
       .nan_rows_are_free = true});
}

}  // namespace

CaseList ProductCases() {
  return {{"linear", Linear},
          {"normed_linear", NormedLinear},
          {"grouped_gemm", GroupedGemm},
          {"grouped_swiglu", GroupedSwiglu},
          {"keeping_swiglu", KeepingSwiglu},
          {"routed_experts", RoutedExperts}};
}

}  // namespace moe::conformance
