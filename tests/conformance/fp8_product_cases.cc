// The products of quantised matrices.

#include <algorithm>
#include <cmath>

#include "ops/base/fp8.h"
#include "ops/select/probe/fp8_builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

using enum DType;

// Multiplications from which a case counts as heavy, and from which it needs a large machine.
constexpr int64_t kHeavyScaled = 1'000'000;
constexpr int64_t kLargeScaled = 4'000'000;

// Runs make(routing, matrix, turn) for the problems that the products share. An empty expert costs
// as much as `idle_rows` rows.
template <typename Make>
void ForScaledProblems(Suite& suite, int64_t idle_rows, Make make) {
  Random& random = suite.random;
  int turn = 0;
  const auto add = [&](const Routing& routing, std::initializer_list<Matrix> matrices) {
    for (const Matrix matrix : matrices) {
      const int64_t rows = routing.rows_in_use + idle_rows * routing.experts;
      const int64_t work = rows * matrix.out * matrix.in;
      if (work > kLargeScaled && !suite.large) continue;
      Case test = make(routing, matrix, turn++);
      test.heavy = work > kHeavyScaled;
      suite.run(test);
    }
  };
  add(Routing::Uniform(random, 0, 2, 4), {{128, 32}});
  add(Routing::Uniform(random, 3, 2, 4, /*drop_one_in=*/1), {{128, 32}});
  add(Routing::WithCounts(random, {5, 0, 14, 3, 0, 1}, 2),
      {{1, 1}, {13, 7}, {16, 16}, {67, 131}, {131, 40}, {24, 528}, {128, 144}, {256, 2880}});
  add(Routing::WithCounts(random, {20, 2}, 2), {{264, 272}});
  add(Routing::Uniform(random, 1, 8, 32), {{128, 16}, {384, 1024}});
  add(Routing::WithCounts(random, {0, 1, 17, 255, 256, 257, 0, 63, 64, 65, 128, 129}, 4),
      {{9, 33}, {24, 144}, {128, 16}, {128, 128}, {200, 272}, {384, 400}, {256, 1024}});
  add(Routing::WithCounts(random, {17, 2500, 0, 1, 256}, 2), {{8, 16}, {256, 144}, {128, 1040}});
  add(Routing::Uniform(random, 100, 4, 130, /*drop_one_in=*/9), {{8, 16}, {128, 256}});
  // Several times as many tiles as a GPU has multiprocessors, so a persistent block takes several.
  add(Routing::Uniform(random, 1100, 8, 66), {{384, 144}, {512, 384}});
}

// A row for each code, which stands in its first column.
Operand EveryCode(Dims dims, DType format) {
  Operand codes = Filled(dims, 0);
  for (int64_t code = 0; code < 256; ++code) codes.floats[code * 16] = Fp8ToFloat(code, format);
  codes.dtype = format;
  return codes;
}

void ScaledGemm(Suite& suite) {
  // Ones throughout, with a short second block along both axes.
  Operand y = Filled({1, 129}, 128 * 1 * 2 + 2 * 4 * 8);
  y.floats[128] = 128 * 1 * 0.5F + 2 * 4 * 16;
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Filled({1, 130}, 1)), Filled({2, 129, 130}, 1),
                        Ints({3}, {0, 0, 1}), ByToken(Floats({1, 2}, {1, 4})),
                        Floats({2, 2, 2}, {NAN, NAN, NAN, NAN, 2, 8, 0.5, 16})},
             .expected = {y},
             .exact = true});
  for (const DType format : {kE4M3, kE5M2}) {
    suite.run({.name = Cat("every_", format, "_code"),
               .inputs = {EveryCode({256, 16}, format), EveryCode({1, 256, 16}, kE4M3),
                          Ints({2}, {0, 256}), Filled({256, 1}, 1), Filled({1, 2, 1}, 1)},
               .exact = true});
  }
  // The rows before the first expert's must stay as they were.
  Case late = ScaledGemmCase(suite.random, Routing::WithCounts(suite.random, {30, 9, 150}, 2),
                             {24, 32}, kE4M3);
  late.name = "from_a_later_row";
  late.inputs[2].ints = {35, 35, 39, 189};
  suite.run(late);
  ForScaledProblems(suite, 16, [&](const Routing& routing, Matrix matrix, int turn) {
    return ScaledGemmCase(suite.random, routing, matrix, turn % 3 == 2 ? kE5M2 : kE4M3);
  });
}

void ScaledSwiglu(Suite& suite) {
  // The gates are so large that silu leaves them as they are: 32 * 7 and 64 * -1.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 1}, {NAN, 4})), Floats({1, 4, 1}, {32, 64, 7, -1}),
                        Ints({2}, {0, 1}), ByToken(Ints({2}, {1, 0})),
                        ByToken(Floats({2, 1}, {NAN, 0.5})), Floats({1, 1, 1}, {0.5})},
             .expected = {Floats({1, 2}, {448, -128}), Floats({1, 1}, {0.5})},
             .rows_in_use = {{0, 1}, {1, 1}},
             .exact = true});
  suite.run({.name = "zeros",
             .inputs = {ByToken(Filled({1, 16}, 0)), Filled({1, 256, 16}, 1), Ints({2}, {0, 1}),
                        kAbsent, ByToken(Filled({1, 1}, 1)), Filled({1, 2, 1}, 1)},
             .expected = {Filled({1, 128}, 0), Filled({1, 1}, 0x1p-40F / 448)},
             .exact = true});
  ForScaledProblems(suite, 32, [&](const Routing& routing, Matrix matrix, int turn) {
    return ScaledSwigluCase(suite.random, routing, matrix, turn % 3 != 1);
  });
}

void ScaledWeightGrad(Suite& suite) {
  // The first expert has 129 rows, the second none, and the third's block lies past the end.
  Operand dy = Filled({2, 1, 128}, 0), x = Filled({2, 2, 128}, 0);
  std::fill_n(dy.floats.begin(), 129, 1);
  x.floats[5] = 3;
  x.floats[128 + 127] = -2;
  x.floats[256] = 4;
  suite.run({.name = "by_hand",
             .inputs = {dy, x, Ints({4}, {0, 129, 129, 130}), Floats({2, 1}, {2, 0.5}),
                        Floats({2, 2}, {1, 8, 16, 1}), Floats({3, 1, 2}, {0.25, 0, 1, 2, 3, 4})},
             .expected = {Floats({3, 1, 2}, {6 + 32 + 0.25, -32, 1, 2, 3, 4})},
             .exact = true});
  ForScaledProblems(suite, 64, [&](const Routing& routing, Matrix matrix, int turn) {
    Case test = ScaledWeightGradCase(suite.random, routing, matrix, turn % 2 == 1 ? kE5M2 : kE4M3);
    if (turn % 3 == 1) test.attributes["f32_output"] = false;
    if (turn % 3 == 2) {
      test.inputs.push_back(suite.random.Values({routing.experts, matrix.out, matrix.in}));
    }
    return test;
  });
}

void ScaledRoutedExperts(Suite& suite) {
  // x is quantised to (448, 16) / 64, since 17 is a tie. Expert 0 has the gate 28 and the up 2, and
  // expert 2 has 56 and 1.
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({1, 2}, {7, 17.F / 64})),
                  Floats({3, 2, 2}, {4, 0, 0, 8, NAN, NAN, NAN, NAN, 4, 0, 0, 2}),
                  Floats({3, 2, 1}, {1, 2, NAN, NAN, -1, 4}),
                  ByToken(Floats({1, 3}, {0, -5, std::log(3.F)})), kAbsent, kAbsent, kAbsent,
                  Floats({3, 1, 1}, {1, NAN, 2}), Floats({3, 1, 1}, {1, NAN, 0.5})},
       .attributes = AttributesOf({.top_k = 2, .scale = 2}),
       .expected = {Ints({1, 2}, {2, 0}), Floats({1, 2}, {1.5, 0.5}), Floats({1, 2}, {-14, 224})}});
  struct Layer {
    Matrix w_out;
    int64_t experts;
    int top_k;
  };
  Random& random = suite.random;
  for (int turn = 0; const auto [w_out, experts, top_k] : {Layer{{13, 7}, 3, 3},
                                                           {{16, 16}, 1, 1},
                                                           {{48, 32}, 32, 2},
                                                           {{16, 16}, 1024, 32},
                                                           {{272, 144}, 200, 4},
                                                           {{2880, 80}, 12, 2},
                                                           {{80, 2880}, 12, 2},
                                                           {{2048, 768}, 10, 8},
                                                           {{16, 14336}, 4, 2}}) {
    const int64_t parameters = 3 * w_out.out * w_out.in * experts;
    if (parameters > 200'000 && !suite.large) continue;
    for (const int64_t tokens : {0, 1, 2, 3, 5, 8}) {
      if (parameters > kLargeScaled && tokens != 1 && tokens != 3) continue;
      Case test = ScaledRoutedExpertsCase(random, tokens, experts, w_out,
                                          {top_k, turn % 3 == 1, turn % 7 != 3, 2.5});
      if (turn % 5 == 2) test.inputs[5] = Routing::Uniform(random, tokens, top_k, experts).ids;
      if (turn % 2 == 0) test.inputs[6] = Ints({1}, {3});
      ++turn;
      suite.run(test);
    }
  }

  Case wild = ScaledRoutedExpertsCase(random, 4, 32, {64, 32}, {.top_k = 2});
  wild.name = "zeros_and_non_finite_rows";
  std::fill_n(wild.inputs[3].floats.begin(), 32, NAN);
  std::fill_n(wild.inputs[0].floats.begin() + 64, 64, 0);
  wild.inputs[0].floats[2 * 64 + 9] = INFINITY;
  wild.inputs[6] = Ints({1}, {3});
  wild.nan_rows_are_free = true;
  suite.run(wild);
}

}  // namespace

CaseList Fp8ProductCases() {
  return {{"scaled_gemm", ScaledGemm},
          {"scaled_routed_experts", ScaledRoutedExperts},
          {"scaled_swiglu", ScaledSwiglu},
          {"scaled_weight_grad", ScaledWeightGrad}};
}

}  // namespace moe::conformance
