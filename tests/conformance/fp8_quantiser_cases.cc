// The ops that make quantised matrices and move them. All must give the same bits everywhere.

#include <cmath>

#include "ops/select/probe/fp8_builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

using enum DType;

constexpr float kSmallestScale = 0x1p-40F / 448;

// Rows of four values that share a scale, with their E4M3 codes and that scale.
struct HardRows {
  std::vector<float> values = {
      896,       -448,      34,       38,        // 17 and 19 are ties.
      0,         0,         0,        0,         //
      1e-39F,    -0x1p-60F, 0,        0x1p-50F,  // Below the smallest amax.
      0x1.Cp127, -0x1p127F, 1,        0,         //
      INFINITY,  -INFINITY, NAN,      7,         //
      NAN,       INFINITY,  NAN,      NAN,       //
      448,       0x3p-10F,  0x1p-10F, 0x1p-9F};
  std::vector<float> codes = {448, -224,    16,  20,       //
                              0,   0,       0,   0,        //
                              0,   0,       0,   0x7p-4F,  //
                              448, -256,    0,   0,        //
                              448, -448,    NAN, 448,      //
                              NAN, 448,     NAN, NAN,      //
                              448, 0x1p-8F, 0,   0x1p-9F};
  std::vector<float> scales = {2, kSmallestScale, kSmallestScale, 0x1p119F, 0x1p-6F, kSmallestScale,
                               1};
  static constexpr int64_t kRows = 7;
};

// Calls run(routing, columns, use) for the problems that the quantisers of grouped rows share.
template <typename Run>
void ForQuantiserProblems(Suite& suite, Run run) {
  Random& random = suite.random;
  int turn = 0;
  const auto add = [&](const Routing& routing, std::initializer_list<int64_t> widths) {
    for (const int64_t columns : widths) {
      run(routing, columns, QuantiserUse{turn & 1 ? kE5M2 : kE4M3, (turn & 2) != 0, turn % 3 == 2});
      ++turn;
    }
  };
  add(Routing::Uniform(random, 0, 2, 4), {64});
  add(Routing::Uniform(random, 3, 2, 4, /*drop_one_in=*/1), {64});
  add(Routing::WithCounts(random, {5, 0, 9, 3, 0, 1}, 2), {1, 7, 8, 127, 128, 129, 136, 200, 256});
  add(Routing::WithCounts(random, {0, 127, 128, 129, 0, 257}, 4), {3, 16, 40, 33});
  add(Routing::Uniform(random, 3, 2, 2), {1027, 2056});
  add(Routing::Uniform(random, 20, 3, 70, /*drop_one_in=*/9), {8, 5});
  if (suite.large) add(Routing::Uniform(random, 700, 4, 9), {768, 1032, 264, 131});
}

// Fixed rows, which need no offsets.
Case InEqualGroups(Random& random, int64_t rows_each, int64_t columns, bool per_expert) {
  return {.name = Cat("equal_groups_", rows_each, "x", columns),
          .inputs = {UnevenValues(random, {3 * rows_each, columns}), kAbsent, kAbsent,
                     per_expert ? UnevenScales(random, {3}, 0.01) : kAbsent},
          .exact = true};
}

Case FromALaterRow(Random& random) {
  return {.name = "from_a_later_row",
          .inputs = {UnevenValues(random, {150, 24}), Ints({4}, {5, 6, 6, 140})},
          .exact = true};
}

void QuantiseRows(Suite& suite) {
  const HardRows hard;
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Floats({hard.kRows, 4}, hard.values))},
       .expected = {Floats({hard.kRows, 4}, hard.codes), Floats({hard.kRows, 1}, hard.scales)},
       .exact = true});
  suite.run({.name = "e5m2_by_hand",
             .inputs = {ByToken(Floats({1, 5}, {28672, 4.5, 5.5, -INFINITY, NAN}))},
             .attributes = FormatAttributes(kE5M2),
             .expected = {Floats({1, 5}, {57344, 8, 12, -57344, NAN}), Floats({1, 1}, {0.5})},
             .exact = true});
  suite.run(
      {.name = "given_scales_saturate",
       .inputs = {Floats({2, 2}, {1000, -3, 1, 2}), Ints({4}, {0, 1, 1, 3}), Ints({3}, {0, 1, 0}),
                  Floats({3}, {2, NAN, 0.25})},
       .expected = {Floats({3, 2}, {448, -1.5, 4, 8, 448, -12}), Floats({3, 1}, {2, 0.25, 0.25})},
       .exact = true});

  // These hold every tie of both formats, and the numbers next to them.
  Operand every_bf16 = Filled({256, 256}, 0);
  for (int bits = 0; bits < 65536; ++bits) every_bf16.floats[bits] = Bf16ToFloat(bits);
  for (const DType format : {kE4M3, kE5M2}) {
    suite.run({.name = Cat("every_bf16_to_", format),
               .inputs = {every_bf16, kAbsent, kAbsent, Filled({1}, 1)},
               .attributes = FormatAttributes(format),
               .exact = true});
  }
  suite.run({.name = "every_size", .inputs = {every_bf16}, .exact = true});

  for (const int64_t tokens : {0, 1, 9}) {
    suite.run({.name = Cat("T", tokens),
               .inputs = {ByToken(UnevenValues(suite.random, {tokens, 392}))},
               .exact = true});
  }
  suite.run(InEqualGroups(suite.random, 5, 136, true));
  suite.run(FromALaterRow(suite.random));
  ForQuantiserProblems(suite, [&](const Routing& routing, int64_t columns, QuantiserUse use) {
    suite.run(QuantiseRowsCase(suite.random, routing, columns, use));
  });
}

void QuantiseColumns(Suite& suite) {
  // The hard rows become the columns of one block.
  const HardRows hard;
  Operand x = Filled({4, hard.kRows}, 0), codes = Filled({1, hard.kRows, 128}, 0);
  for (int64_t i = 0; i < 4 * hard.kRows; ++i) {
    x.floats[i % 4 * hard.kRows + i / 4] = hard.values[i];
    codes.floats[i / 4 * 128 + i % 4] = hard.codes[i];
  }
  suite.run({.name = "by_hand",
             .inputs = {x},
             .expected = {codes, Floats({1, hard.kRows}, hard.scales)},
             .exact = true});

  // The first expert's 129 rows take two blocks, the second's none, and the third starts anew.
  Operand column = Filled({131, 1}, 7), blocks = Filled({3, 1, 128}, 0);
  column.floats[128] = 896;
  column.floats[130] = -3.5;
  std::fill_n(blocks.floats.begin(), 129, 448);
  blocks.floats[256] = 448;
  blocks.floats[257] = -224;
  suite.run({.name = "blocks_by_hand",
             .inputs = {column, Ints({4}, {0, 129, 129, 131})},
             .expected = {blocks, Floats({3, 1}, {0x1p-6F, 2, 0x1p-6F})},
             .rows_in_use = {{0, 3}, {1, 3}},
             .exact = true});

  for (const bool per_expert : {false, true}) {
    Case test = InEqualGroups(suite.random, 130, per_expert ? 9 : 40, per_expert);
    test.attributes["groups"] = int64_t{3};
    suite.run(test);
  }
  suite.run(FromALaterRow(suite.random));
  suite.run({.name = "more_rows_than_promised",
             .inputs = {ByToken(UnevenValues(suite.random, {300, 8}))},
             .attributes = {{"rows", int64_t{130}}},
             .exact = true});
  ForQuantiserProblems(suite, [&](const Routing& routing, int64_t columns, QuantiserUse use) {
    suite.run(QuantiseColumnsCase(suite.random, routing, columns, use));
  });
}

void QuantiseWeights(Suite& suite) {
  // Each hard row is an expert's matrix. Most of their values do not exist in f16.
  const HardRows hard;
  Operand weights = Floats({hard.kRows, 2, 2}, hard.values);
  weights.dtype = kF32;
  Operand codes = Floats(weights.dims, hard.codes);
  for (const bool transposed : {false, true}) {
    suite.run({.name = transposed ? "transposed_by_hand" : "by_hand",
               .inputs = {weights},
               .attributes = {{"transposed", transposed}},
               .expected = {codes, Floats({hard.kRows, 1, 1}, hard.scales)},
               .exact = true});
    for (int64_t i = 1; i < codes.dims.Count(); i += 4) {
      std::swap(codes.floats[i], codes.floats[i + 1]);
    }
  }
  for (int turn = 0; const Dims& dims : {Dims{1, 1, 1},
                                         {3, 16, 8},
                                         {2, 13, 131},
                                         {2, 264, 24},
                                         {2, 131, 16},
                                         {1, 144, 264},
                                         {3, 384, 640}}) {
    if (dims.Count() > 100'000 && !suite.large) continue;
    for (const bool transposed : {false, true}) {
      suite.run(QuantiseWeightsCase(suite.random, dims, transposed, turn++ % 3 == 2));
    }
  }
}

void ExpertAmax(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({5, 2}, {1, -3, 2, INFINITY, NAN, -INFINITY, 0.5, 0, 9, 9})),
                        Ints({5}, {0, 2, 2, 3, 4})},
             .expected = {Floats({4}, {3, 0, 0, 0.5})},
             .exact = true});
  suite.run({.name = "weights_by_hand",
             .inputs = {Floats({2, 2, 1}, {1, -2, 4, 3})},
             .expected = {Floats({2}, {2, 4})},
             .exact = true});
  Operand master = UnevenValues(suite.random, {5, 33, 136});
  master.dtype = kF32;
  suite.run({.name = "f32_weights", .inputs = {master}, .exact = true});
  suite.run({.name = "equal_groups",
             .inputs = {UnevenValues(suite.random, {12, 9})},
             .attributes = {{"groups", int64_t{4}}},
             .exact = true});
  suite.run(FromALaterRow(suite.random));
  ForQuantiserProblems(suite, [&](const Routing& routing, int64_t columns, QuantiserUse use) {
    suite.run(ExpertAmaxCase(suite.random, routing, columns, use.gathered));
  });
}

void ScalesFromAmax(Suite& suite) {
  suite.run({.name = "current_by_hand",
             .inputs = {Floats({4}, {896, 0, INFINITY, NAN})},
             .expected = {Floats({4}, {2, kSmallestScale, kSmallestScale, kSmallestScale})},
             .exact = true});
  suite.run(
      {.name = "delayed_by_hand",
       .inputs = {Floats({3}, {7, 14, 0}), Floats({3}, {57344, 0, 28}), Floats({3}, {9, 1, 2})},
       .attributes = FormatAttributes(kE5M2),
       .expected = {Floats({3}, {1, 0x1p-12F, 0x1p-11F}), Floats({3}, {9, 14, 2})},
       .exact = true});
  suite.run({.name = "many", .inputs = {Squared(suite.random.Values({1000}))}, .exact = true});
}

void RouteQuantise(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 3}, {0, -5, std::log(3.F)})), kAbsent, kAbsent, kAbsent,
                        ByToken(Floats({1, 2}, {7, -1}))},
             .attributes = AttributesOf({.top_k = 2}),
             .expected = {Ints({1, 2}, {2, 0}), Floats({1, 2}, {0.75, 0.25}),
                          Floats({1, 2}, {448, -64}), Floats({1, 1}, {0x1p-6F})}});
  struct Size {
    int64_t tokens, experts, columns;
  };
  for (int turn = 0;
       const auto [tokens, experts, columns] :
       {Size{0, 8, 64}, {1, 128, 2048}, {5, 4, 13}, {37, 300, 136}, {6, 1024, 1027}}) {
    Case test = RouteQuantiseCase(suite.random, tokens, experts, columns,
                                  {.top_k = 4, .sigmoid = turn % 2 == 1});
    if (++turn == 3) {
      test.inputs[2] = Routing::Uniform(suite.random, tokens, 4, experts).ids;
      test.inputs[3] = Ints({1}, {3});
    }
    suite.run(test);
  }
}

void ScaledDispatch(Suite& suite) {
  const Routing two = Routing::Of(Ints({2, 2}, {1, -1, 0, 1}), 2);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 3, 4})), ByToken(Floats({2, 1}, {5, 6})),
                        two.offsets, two.sources, two.places},
             .expected = {Floats({3, 2}, {3, 4, 1, 2, 3, 4}), Floats({3, 1}, {6, 5, 6})},
             .rows_in_use = {{0, 3}, {1, 3}},
             .exact = true});
  ForQuantiserProblems(suite, [&](const Routing& routing, int64_t columns, QuantiserUse use) {
    suite.run(ScaledDispatchCase(suite.random, routing, columns, use.format));
  });
}

void ScaledScatterRows(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {1, 2, 3, 4})), ByToken(Floats({2, 1}, {5, 6})),
                        ByToken(Ints({2, 2}, {1, -1, 2, 0}))},
             .expected = {Floats({3, 2}, {3, 4, 1, 2, 3, 4}), Floats({3, 1}, {6, 5, 6})},
             .rows_in_use = {{0, 3}, {1, 3}},
             .exact = true});
  for (const int64_t tokens : {0, 1, 19}) {
    for (const int64_t columns : {7, 128, 136, 2064}) {
      suite.run(ScaledScatterRowsCase(suite.random, tokens, columns));
    }
  }
}

}  // namespace

CaseList Fp8QuantiserCases() {
  return {{"expert_amax", ExpertAmax},
          {"quantise_columns", QuantiseColumns},
          {"quantise_rows", QuantiseRows},
          {"quantise_weights", QuantiseWeights},
          {"route_quantise", RouteQuantise},
          {"scaled_dispatch", ScaledDispatch},
          {"scaled_scatter_rows", ScaledScatterRows},
          {"scales_from_amax", ScalesFromAmax}};
}

}  // namespace moe::conformance
