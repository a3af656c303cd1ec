// The ops of a tensor team.

#include <cmath>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

struct ShardSize {
  int64_t rows;
  int64_t columns;

  std::string name() const { return Cat(rows, "x", columns); }
};
constexpr ShardSize kShardSizes[] = {{1, 1}, {37, 13}, {9, 2056}, {1100, 8}};

Operand ShardRows(Suite& suite, int64_t rows, int64_t columns, float deviation = 1,
                  float mean = 0) {
  return ByToken(suite.random.Values({rows, columns}, deviation, mean));
}

void BiasedSum(Suite& suite) {
  suite.run({"by_hand",
             {Floats({4, 1}, {1, 2, 4, 8}), Floats({2}, {16, 32})},
             {{"blocks", 2}, {"first_run", 1}},
             {Floats({2, 1}, {37, 26})}});
  for (const ShardSize& size : kShardSizes) {
    for (const int64_t runs : {1, 3}) {
      suite.run({Cat(size.name(), "_in_", runs),
                 {suite.random.Values({3 * size.rows, size.columns}),
                  suite.random.Values({runs * size.columns})},
                 {{"blocks", 3}, {"first_run", runs - 1}}});
    }
  }
}

void JoinBlocks(Suite& suite) {
  suite.run({"by_hand",
             {Floats({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8})},
             {{"blocks", 2}, {"columns", 3}},
             {Floats({2, 3}, {1, 2, 5, 3, 4, 7})}});
  for (const ShardSize& size : kShardSizes) {
    for (const int64_t dropped : {0, 1}) {
      suite.run({.name = Cat(size.name(), "_without_", dropped),
                 .inputs = {suite.random.Values({3 * size.rows, size.columns})},
                 .attributes = {{"blocks", 3}, {"columns", 3 * size.columns - dropped}},
                 .exact = true});
    }
  }
}

void SplitBlocks(Suite& suite) {
  suite.run({"by_hand",
             {Floats({2, 3}, {1, 2, 5, 3, 4, 7})},
             {{"blocks", 2}, {"columns", 2}},
             {Floats({4, 2}, {1, 2, 3, 4, 5, 0, 7, 0})}});
  for (const ShardSize& size : kShardSizes) {
    for (const int64_t padding : {0, 1}) {
      suite.run({.name = Cat(size.name(), "_padded_by_", padding),
                 .inputs = {suite.random.Values({size.rows, 3 * size.columns - padding})},
                 .attributes = {{"blocks", 3}, {"columns", size.columns}},
                 .exact = true});
    }
  }
}

void OwnIds(Suite& suite) {
  const Attributes shard = {{"first", 8}, {"count", 13}};
  suite.run({"by_hand",
             {ByToken(Ints({5}, {8, -1, 20, 21, 7}))},
             shard,
             {Ints({5}, {0, -1, 12, -1, -1})}});
  for (const int64_t rows : {0, 1100})
    suite.run({Cat(rows), {ByToken(suite.random.Indices({rows}, 30))}, shard});
}

void JoinLosses(Suite& suite) {
  // The shards' sums are 1 and 3, and the first holds the target.
  const float log3 = std::log(3.0F), log4 = std::log(4.0F);
  suite.run({"by_hand",
             {Floats({1}, {5}), ByToken(Floats({2, 2}, {0, log3, 7, 7})),
              ByToken(Ints({2}, {1, -100})), Ints({1}, {2})},
             {{"width", 2}, {"vocabulary", 3}},
             {Floats({1}, {5 + log4 / 2}), Floats({2, 1}, {log4, 0})}});
  for (const int64_t rows : {0, 37, 2500}) {
    suite.run({Cat(rows),
               {Floats({1}, {1.5}), ShardRows(suite, rows, 5, 40),
                ByToken(suite.random.Indices({rows}, 40)), Ints({1}, {rows > 0 ? 41 : 0})},
               {{"width", 8}, {"vocabulary", 37}}});
  }
}

void RowSquares(Suite& suite) {
  suite.run({"by_hand", {ByToken(Floats({1, 2}, {3, -4}))}, {}, {Floats({1, 1}, {25})}});
  for (const ShardSize& size : kShardSizes)
    suite.run({size.name(), {ShardRows(suite, size.rows, size.columns)}});
}

void RowSquaresGrad(Suite& suite) {
  suite.run({"by_hand",
             {ByToken(Floats({1, 2}, {3, -4})), ByToken(Floats({1, 1}, {5}))},
             {},
             {Floats({1, 2}, {30, -40})}});
  for (const ShardSize& size : kShardSizes) {
    suite.run(
        {size.name(), {ShardRows(suite, size.rows, size.columns), ShardRows(suite, size.rows, 1)}});
  }
}

template <bool kGradient>
void ShardNorm(Suite& suite) {
  // The factor is 1 / sqrt(12 / 4 + 1), a half.
  Case by_hand{
      "by_hand",
      {ByToken(Floats({1, 2}, {2, -1})), Floats({2}, {3, 8}), ByToken(Floats({1, 1}, {12}))},
      {{"length", 4}, {"epsilon", 1.0}},
      {Floats({1, 2}, {3, -4})}};
  if (kGradient) {
    by_hand.inputs.push_back(ByToken(Floats({1, 2}, {4, 1})));
    by_hand.expected = {Floats({1, 2}, {6, 4}), Floats({1, 1}, {-0.25}), Floats({1, 2}, {4, -0.5})};
  }
  suite.run(by_hand);
  for (const auto& [rows, columns] : kShardSizes) {
    Case test{Cat(rows, "x", columns),
              {ShardRows(suite, rows, columns), suite.random.Values({columns}, 0.3, 1),
               ShardRows(suite, rows, 1, 3, 40)},
              {{"length", 3 * columns}, {"epsilon", 0.01}}};
    if (kGradient) test.inputs.push_back(ShardRows(suite, rows, columns));
    suite.run(test);
  }
}

}  // namespace

CaseList TensorCases() {
  return {{"biased_sum", BiasedSum},        {"join_blocks", JoinBlocks},
          {"join_losses", JoinLosses},      {"own_ids", OwnIds},
          {"row_squares", RowSquares},      {"row_squares_grad", RowSquaresGrad},
          {"shard_norm", ShardNorm<false>}, {"shard_norm_grad", ShardNorm<true>},
          {"split_blocks", SplitBlocks}};
}

}  // namespace moe::conformance
