// The ops on either side of an exchange between ranks.

#include <numeric>

#include <algorithm>

#include "ops/select/probe/builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

struct Shape {
  int64_t tokens;
  int64_t top_k;
  int64_t ranks;
  int64_t per_rank;

  int64_t experts() const { return ranks * per_rank - 1; }
  int64_t capacity() const { return tokens + kSpareCapacity; }
  std::string name() const { return Cat(tokens, "x", top_k, "_on_", ranks); }
};
constexpr Shape kShapes[] = {{0, 2, 2, 2},    {1, 8, 8, 16},   {37, 3, 3, 2},
                             {1021, 8, 8, 4}, {2500, 2, 5, 1}, {70, 32, 64, 16}};

// Some ids repeat within a token, and some are outside the table.
Operand Ids(Suite& suite, const Shape& shape) {
  Operand ids = suite.random.Indices({shape.tokens, shape.top_k}, shape.experts() + 2);
  for (int32_t& id : ids.ints) --id;
  return ByToken(ids);
}

Operand Homes(Suite& suite, const Shape& shape) {
  std::vector<int32_t> homes = suite.random.Permutation(shape.ranks * shape.per_rank);
  homes.pop_back();
  return Ints({shape.experts()}, homes);
}

// Each of the first `used` rows once, and -1 in the other slots.
Operand Slots(Suite& suite, const Shape& shape, int64_t used) {
  std::vector<int32_t> slots = suite.random.Permutation(shape.tokens * shape.top_k);
  std::ranges::replace_if(slots, [&](int32_t row) { return row >= used; }, -1);
  return ByToken(Ints({shape.tokens, shape.top_k}, slots));
}

int64_t RowsInUse(const Shape& shape) {
  return shape.tokens * std::min(shape.top_k, shape.ranks) * 2 / 3;
}

void PickRanks(Suite& suite) {
  // Experts 0 and 2 are on rank 1, and expert 1 on rank 0. A block has five rows.
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Ints({2, 2}, {2, 0, 0, 1})), ByToken(Floats({2, 2}, {1, 2, 3, 4})),
                  Ints({3}, {2, 0, 3})},
       .attributes = {{"ranks", int64_t{2}}, {"per_rank", int64_t{2}}},
       .expected = {Ints({2}, {1, 2}), Ints({2, 2}, {5, -1, 6, 0}),
                    Ints({10, 2}, {-1, 0, -1, -1, -1, -1, -1, -1, -1, -1,
                                   1,  0, 0,  -1, -1, -1, -1, -1, -1, -1}),
                    Floats({10, 2}, {0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 0, 0, 0, 0, 0})},
       .exact = true});
  for (const Shape& shape : kShapes) {
    for (const int64_t skipped : {-1, 0, 1}) {
      suite.run(
          {.name = Cat(shape.name(), "_skipping_", skipped),
           .inputs = {Ids(suite, shape), ByToken(suite.random.Values({shape.tokens, shape.top_k})),
                      Homes(suite, shape)},
           .attributes = {{"ranks", shape.ranks},
                          {"per_rank", shape.per_rank},
                          {"skipped_rank", skipped}},
           .exact = true});
    }
  }
}

void OwnExperts(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Ints({2, 2}, {2, 0, -1, 1})), Ints({3}, {2, 0, 3})},
             .attributes = {{"rank", int64_t{1}}, {"per_rank", int64_t{2}}},
             .expected = {Ints({2, 2}, {1, 0, -1, -1})}});
  for (const Shape& shape : kShapes) {
    suite.run({shape.name(),
               {Ids(suite, shape), Homes(suite, shape)},
               {{"rank", int64_t{1}}, {"per_rank", shape.per_rank}}});
  }
}

void PickReplicas(Suite& suite) {
  // The last expert's count does not fit its row.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Ints({4, 2}, {0, 1, 1, 0, 0, 2, -1, 3})),
                        Ints({3, 3}, {2, 4, 7, 1, 5, 0, 3, 1, 2})},
             .expected = {Ints({4, 2}, {4, 5, 5, 7, 4, -1, -1, -1})}});
  suite.run({"many_tokens",
             {ByToken(suite.random.Indices({700, 3}, 40)), suite.random.Indices({40, 9}, 9)}});
}

void ScatterRows(Suite& suite) {
  for (const Shape& shape : kShapes) {
    for (const int64_t columns : {7, 72}) {
      suite.run({.name = Cat(shape.name(), "_", columns),
                 .inputs = {ByToken(suite.random.Values({shape.tokens, columns})),
                            Slots(suite, shape, RowsInUse(shape))},
                 .attributes = {{"ranks", shape.ranks}},
                 .rows_in_use = {{0, RowsInUse(shape)}},
                 .exact = true});
    }
  }
}

void SumRows(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {Floats({3, 1}, {1, 2, 4}), ByToken(Ints({2, 2}, {2, 0, -1, -1}))},
             .expected = {Floats({2, 1}, {5, 0})}});
  for (const Shape& shape : kShapes) {
    for (const int64_t columns : {7, 72}) {
      suite.run({Cat(shape.name(), "_", columns),
                 {suite.random.Values({shape.ranks * shape.capacity(), columns}),
                  Slots(suite, shape, RowsInUse(shape))}});
    }
  }
}

void SumBlocks(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {Floats({4, 1}, {1, 2, 4, 8})},
             .attributes = {{"blocks", int64_t{2}}},
             .expected = {Floats({2, 1}, {5, 10})}});
  for (const int64_t blocks : {1, 3, 8}) {
    for (const int64_t columns : {5, 2056}) {
      suite.run({Cat(blocks, "_of_", columns),
                 {suite.random.Values({blocks * 9, columns})},
                 {{"blocks", blocks}}});
    }
  }
}

void ClipSequences(Suite& suite) {
  const std::vector<std::vector<int32_t>> clipped = {
      {0, 3, 3, 5, 0, 0}, {0, 0, 0, 8, 0, 0}, {0, 0, 0, 1, 1, 1}, {0, 0, 0, 0, 0, 0}};
  for (int64_t chunk = 0; chunk < clipped.size(); ++chunk) {
    suite.run({.name = Cat("chunk_", chunk),
               .inputs = {By(Symbol::kSequences, Ints({3, 2}, {0, 3, 3, 14, 17, 1})),
                          ByToken(suite.random.Indices({8}, 9))},
               .attributes = {{"chunk", chunk}},
               .expected = {Ints({3, 2}, clipped[chunk])}});
  }
}

void SpreadOffsets(Suite& suite) {
  const std::vector<std::vector<int32_t>> spread = {
      {2, 5, 5, 5, 9, 9, 9}, {2, 2, 5, 5, 5, 9, 9}, {2, 2, 2, 5, 5, 5, 9}};
  for (int64_t slice = 0; slice < spread.size(); ++slice) {
    suite.run({.name = Cat("slice_", slice),
               .inputs = {Ints({3}, {2, 5, 9})},
               .attributes = {{"slices", int64_t{3}}, {"slice", slice}},
               .expected = {Ints({7}, spread[slice])}});
  }
}

void LiveCounts(Suite& suite) {
  std::vector inputs = {Sized(Symbol::kTokens, 19), Sized(Symbol::kCapacity, 8),
                        Sized(Symbol::kOutputs, 2), Sized(Symbol::kPages, 5),
                        Sized(Symbol::kTableEntries, 6)};
  suite.run({.name = "by_size",
             .inputs = inputs,
             .expected = {Ints({kSymbolCount}, {1, 19, 1, 2, 5, 6, 8, 8, 8, 3, 0, 0, 0, 0, 0})}});
  inputs.push_back(Ints({2}, {9, 3}));
  suite.run({.name = "by_totals",
             .inputs = inputs,
             .expected = {Ints({kSymbolCount}, {1, 9, 3, 2, 5, 6, 8, 8, 1, 0, 0, 0, 0, 0, 0})}});
}

void LocateRows(Suite& suite) {
  const auto each = [](std::vector<int32_t> values) {
    const Dims dims = {std::ssize(values)};
    return By(Symbol::kSequences, Ints(dims, std::move(values)));
  };
  // The third claims more than its two pages hold, and the fourth more rows than are left.
  suite.run({.name = "by_hand",
             .inputs = {Sized(Symbol::kTokens, 6), each({3, -1, 1, 9, 4}), each({20, 7, 99, 1, 4}),
                        Sized(Symbol::kTableEntries, 10)},
             .expected = {Ints({6}, {17, 18, 19, 31, 0, 1}), Ints({6}, {0, 0, 0, 4, 6, 6}),
                          Ints({5, 2}, {0, 3, 0, 0, 3, 1, 4, 2, 0, 0}), Ints({2}, {6, 4})}});
  const Operand added = suite.random.Indices({700}, 4);
  std::vector<int32_t> counts = added.ints;
  counts[5] = 300;
  const int64_t rows = std::reduce(counts.begin(), counts.end());
  suite.run({.name = "many",
             .inputs = {Sized(Symbol::kTokens, rows + 5), each(counts),
                        each(suite.random.Indices({700}, 400).ints),
                        Sized(Symbol::kTableEntries, int64_t{700} * 25)},
             .rows_in_use = {{0, rows}, {1, rows}}});
}

void CountLoad(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Ints({3, 2}, {2, 0, 2, -1, 3, 2})), Ints({3}, {10, 20, 30})},
             .expected = {Ints({3}, {11, 20, 33})}});
  for (const Shape& shape : kShapes) {
    suite.run({shape.name(), {Ids(suite, shape), suite.random.Indices({shape.experts()}, 100)}});
  }
}

}  // namespace

CaseList RankCases() {
  return {{"clip_sequences", ClipSequences}, {"count_load", CountLoad},
          {"live_counts", LiveCounts},       {"locate_rows", LocateRows},
          {"own_experts", OwnExperts},       {"pick_replicas", PickReplicas},
          {"pick_ranks", PickRanks},         {"scatter_rows", ScatterRows},
          {"sum_blocks", SumBlocks},         {"sum_rows", SumRows},
          {"spread_offsets", SpreadOffsets}};
}

}  // namespace moe::conformance
