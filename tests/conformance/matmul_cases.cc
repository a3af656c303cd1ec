// grouped_matmul, and the ops that an einsum puts around it. tests/engine/gemm/ holds the product
// to a reference that shares none of its layout.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/defs/matmul/layout.h"
#include "ops/select/probe/matmul_case.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

using enum matmul::Operands;
using Block = std::vector<int64_t>;

void MatmulByHand(Suite& suite) {
  // [1 2] [3 4]' = 11, and [5 6]' [7] = [35 42]'. The last group has no depth.
  suite.run(
      {.name = "written out",
       .inputs = {Floats({4}, {1, 2, 5, 6}), Floats({3}, {3, 4, 7}),
                  Floats({5}, {NAN, 1, 2, 3, NAN}), Floats({3}, {2, -1, 9}), Floats({3}, {0, 1, 4}),
                  Ints({3}, {1, 2, 1}), kAbsent, Ints({4}, {5, 7, 8, 8})},
       .attributes = {{"groups", int64_t{3}}, {"n", int64_t{1}}},
       .expected = {Floats({5}, {22, -34, -40, 12, 0})},
       .exact = true});
  suite.run(
      {.name = "C alone",
       .inputs = {kAbsent, kAbsent, Floats({2, 2}, {1, 2, 3, 4}), kAbsent, Floats({2}, {2, -1})},
       .attributes =
           {{"groups", int64_t{2}}, {"m", int64_t{1}}, {"n", int64_t{2}}, {"k", int64_t{0}}},
       .expected = {Floats({2, 2}, {2, 4, -3, -4})},
       .exact = true});
}

// The operands have room for 12 of the ragged size, and hold ones.
void MatmulWithWildSizes(Suite& suite) {
  constexpr int32_t kMost = std::numeric_limits<int32_t>::max();
  struct Wild {
    std::vector<int32_t> sizes;
    std::vector<int32_t> computed;
  };
  for (const auto& [sizes, computed] : std::vector<Wild>{{{4, -5, 6}, {4, 0, 6}},
                                                         {{4, 9, 1}, {4, 0, 0}},
                                                         {{kMost, kMost, 1}, {0, 0, 0}},
                                                         {{3, 1 << 30, -kMost}, {3, 0, 0}},
                                                         {{0, 5, -kMost, kMost}, {5, 0, 0}}}) {
    const int64_t total = computed[0] + computed[1] + computed[2];
    for (const std::optional<DType> dtype : {std::optional<DType>(), {DType::kE4M3}}) {
      Case rows{.name = Cat("wild rows from ", sizes[0], ", ", sizes[1]),
                .inputs = {ByToken(Filled({12, 16}, 1)), Filled({3, 8, 16}, 1), kAbsent, kAbsent,
                           kAbsent, Ints({std::ssize(sizes)}, sizes)},
                .attributes = {{"groups", int64_t{3}}, {"n", int64_t{8}}, {"k", int64_t{16}}},
                .expected = {Filled({12, 8}, 0)},
                .exact = true};
      rows.inputs[kA].dtype = rows.inputs[kB].dtype = dtype;
      std::fill_n(rows.expected[0].floats.begin(), 8 * total, 16);
      suite.run(rows);
    }

    Case depths{.name = Cat("wild depths from ", sizes[0], ", ", sizes[1]),
                .inputs = {ByToken(Filled({12, 8}, 1)), ByToken(Filled({12, 8}, 1)), kAbsent,
                           kAbsent, kAbsent, kAbsent, kAbsent, Ints({std::ssize(sizes)}, sizes)},
                .attributes = {{"groups", int64_t{3}},
                               {"m", int64_t{8}},
                               {"n", int64_t{8}},
                               {"transpose_a", true}},
                .expected = {Filled({3, 8, 8}, 0)},
                .exact = true};
    for (int i = 0; i < 3 * 64; ++i) depths.expected[0].floats[i] = computed[i / 64];
    suite.run(depths);
  }

  Case few_scales = MatmulCase(suite.random, "too few scales",
                               {.m = {4, 5, 6},
                                .n = {8},
                                .k = {16},
                                .a = {false, DType::kE4M3, Block{1, 128}},
                                .b = {true, DType::kE4M3}});
  few_scales.inputs[kAScales] = Filled({10}, 0.5);
  suite.run(few_scales);
}

void GroupedMatmulCases(Suite& suite) {
  MatmulByHand(suite);
  MatmulWithWildSizes(suite);
  const auto run = [&](const std::string& name, const MatmulSpec& spec) {
    suite.run(MatmulCase(suite.random, name, spec));
  };
  for (const int turn : {0, 1, 2, 3}) {
    const bool a = turn / 2 == 1, b = turn % 2 == 1;
    const std::string how = Cat(a ? " T" : " N", b ? "T" : "N");
    run("ragged" + how, {.m = {3, 0, 50},
                         .n = {9, 4, 35},
                         .k = {6, 3, 37},
                         .a = {a},
                         .b = {b},
                         .alpha = true,
                         .adds_c = true});
    run("rows" + how,
        {.m = {9, 0, 200}, .n = {8}, .k = {16}, .a = {a}, .b = {b}, .adds_c = b, .f32_output = !b});
    run("wide" + how, {.groups = 1, .m = {8}, .n = {264}, .k = {272}, .a = {a}, .b = {b}});
    run("depths" + how, {.m = {16}, .n = {24}, .k = {7, 0, 70}, .a = {a}, .b = {b}, .alpha = true});
    run("blocks" + how, {.groups = 2,
                         .m = {8},
                         .n = {136},
                         .k = {144},
                         .a = {a, DType::kE5M2, a ? Block{128, 1} : Block{1, 128}},
                         .b = {b, DType::kE4M3, Block{128, 128}}});
    run("scales across the depth" + how, {.m = {3, 0, 130},
                                          .n = {8},
                                          .k = {5},
                                          .a = {a, DType::kE4M3, a ? Block{1, 128} : Block{128, 1}},
                                          .b = {b}});
  }

  // More groups than a GPU places at a time.
  std::vector<int32_t> many(300);
  for (int32_t& size : many) size = suite.random.Below(3);
  run("many rows", {.groups = 300, .m = many, .n = {8}, .k = {8}});
  run("many depths", {.groups = 300, .m = {8}, .n = {8}, .k = many, .a = {true}, .adds_c = true});
}

void EvenOffsetsCases(Suite& suite) {
  const auto run = [&](const char* name, Operand x, int64_t groups, int64_t columns, int32_t rows) {
    std::vector<int32_t> offsets = {0};
    while (std::ssize(offsets) <= groups) offsets.push_back(offsets.back() + rows);
    suite.run({.name = name,
               .inputs = {std::move(x)},
               .attributes = {{"groups", groups}, {"columns", columns}},
               .expected = {Ints({groups + 1}, offsets)}});
  };
  run("fixed", Filled({2, 3, 4}, 1), 2, 4, 3);
  run("two rows a token", ByToken(Filled({10, 6}, 1), 2), 3, 2, 10);
  run("many groups", ByToken(Filled({3, 300}, 1)), 300, 1, 3);
}

// With `open`, that axis of the view counts the tokens.
Case PermuteCase(Random& random, Block view, const Block& order, int open = -1) {
  const Dims extents(view);
  Dims dims = {extents.Count()};
  if (open >= 0) dims = {view[open], extents.Count() / view[open]};
  Operand x = Filled(dims, 0), y = x;
  Block index(view.size());
  for (float& element : x.floats) {
    int64_t place = 0;
    for (const int64_t axis : order) place = place * view[axis] + index[axis];
    // Exact in every precision.
    y.floats[place] = element = static_cast<float>(random.Below(256));
    for (size_t axis = view.size(); axis-- > 0;) {
      if (++index[axis] < view[axis]) break;
      index[axis] = 0;
    }
  }
  if (open >= 0) view[open] = -1;
  const Block shape = open >= 0 ? Block{1, dims[1]} : Block{dims[0]};
  return {.name = Cat(ToText(view), " by ", ToText(order)),
          .inputs = {open >= 0 ? ByToken(x) : x},
          .attributes = {{"view", view}, {"order", order}, {"shape", shape}},
          .expected = {y},
          .exact = true};
}

void PermuteCases(Suite& suite) {
  Block order = {0, 1, 2};
  do {
    suite.run(PermuteCase(suite.random, {3, 1, 5}, order));
    suite.run(PermuteCase(suite.random, {9, 35, 40}, order));
    for (const int open : {0, 1, 2}) suite.run(PermuteCase(suite.random, {3, 9, 8}, order, open));
  } while (std::ranges::next_permutation(order).found);
  suite.run(PermuteCase(suite.random, {1, 1}, {1, 0}));
  suite.run(PermuteCase(suite.random, {2, 3, 8, 2, 3, 9}, {4, 1, 5, 3, 0, 2}, /*open=*/1));
  // More than a CPU's task takes, and than a GPU's blocks do at once.
  const int64_t side = suite.large ? 1100 : 140;
  suite.run(PermuteCase(suite.random, {2, side, side + 1}, {0, 2, 1}));
  suite.run(PermuteCase(suite.random, {side, side / 4, 8}, {1, 0, 2}));
}

}  // namespace

CaseList MatmulCases() {
  return {{"even_offsets", EvenOffsetsCases},
          {"grouped_matmul", GroupedMatmulCases},
          {"permute", PermuteCases}};
}

}  // namespace moe::conformance
