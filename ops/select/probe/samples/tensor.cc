// The ops of a tensor team.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

// One that is no multiple of a vector, and one that takes a warp several turns.
constexpr int64_t kShardColumns[] = {13, 520};

void OfBiasedSum(Samples& samples) {
  for (const int64_t columns : kShardColumns) {
    samples.Add({Cat("three_runs_of_", columns),
                 {samples.random().Values({8, columns}), samples.random().Values({3 * columns})},
                 {{"blocks", 2}, {"first_run", 2}}});
  }
}

void OfJoinBlocks(Samples& samples) {
  for (const int64_t columns : kShardColumns) {
    samples.Add({Cat("three_blocks_of_", columns),
                 {samples.random().Values({6, columns})},
                 {{"blocks", 3}, {"columns", 3 * columns - 8}}});
  }
}

void OfSplitBlocks(Samples& samples) {
  for (const int64_t columns : kShardColumns) {
    samples.Add({Cat("three_blocks_of_", columns),
                 {samples.random().Values({2, 3 * columns - 8})},
                 {{"blocks", 3}, {"columns", columns}}});
  }
}

Operand ShardTargets() { return ByToken(Ints({5}, {9, -100, 20, 21, 0})); }

void OfOwnIds(Samples& samples) {
  samples.Add({"middle", {ShardTargets()}, {{"first", 8}, {"count", 13}}});
}

void OfJoinLosses(Samples& samples) {
  samples.Add(
      {"three_shards",
       {samples.random().Values({1}), samples.Rows(5, 3, 4), ShardTargets(), Ints({1}, {7})},
       {{"width", 8}, {"vocabulary", 21}}});
}

void OfRowSquares(Samples& samples) {
  for (const int64_t columns : kShardColumns)
    samples.Add({Cat("of_", columns), {samples.Rows(5, columns)}});
}

void OfRowSquaresGrad(Samples& samples) {
  for (const int64_t columns : kShardColumns)
    samples.Add({Cat("of_", columns), {samples.Rows(5, columns), samples.Rows(5, 1)}});
}

template <bool kGradient>
void OfShardNorm(Samples& samples) {
  for (const int64_t columns : kShardColumns) {
    Case sample{Cat("of_", columns),
                {samples.Rows(5, columns), samples.NormWeight(columns), samples.Rows(5, 1, 3, 40)},
                {{"length", 3 * columns}, {"epsilon", 0.01}}};
    if (kGradient) sample.inputs.push_back(samples.Rows(5, columns));
    samples.Add(std::move(sample));
  }
}

}  // namespace

SampleList TensorSamples() {
  return {{"biased_sum", OfBiasedSum},        {"join_blocks", OfJoinBlocks},
          {"join_losses", OfJoinLosses},      {"own_ids", OfOwnIds},
          {"row_squares", OfRowSquares},      {"row_squares_grad", OfRowSquaresGrad},
          {"shard_norm", OfShardNorm<false>}, {"shard_norm_grad", OfShardNorm<true>},
          {"split_blocks", OfSplitBlocks}};
}

}  // namespace moe::probe
