// The ops on either side of an exchange between ranks, and those that lay out a step.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

// Five tokens choose two of five experts, which two ranks hold. Some ids are outside the table.
constexpr int64_t kExchangedTokens = 5;
Operand ExchangedIds() { return ByToken(Ints({5, 2}, {2, 0, 4, 1, -1, 3, 5, 0, 1, 3})); }
Operand ExpertHomes() { return Ints({5}, {4, 0, 3, 2, 5}); }
// Each of the first seven rows once.
Operand ExchangedSlots() { return ByToken(Ints({5, 2}, {3, -1, 0, 6, -1, -1, 5, 1, 2, 4})); }

void OfPickRanks(Samples& samples) {
  samples.Add({.name = "two_ranks",
               .inputs = {ExchangedIds(), samples.Rows(kExchangedTokens, 2), ExpertHomes()},
               .attributes = {{"ranks", 2}, {"per_rank", 3}},
               .exact = true});
}

void OfOwnExperts(Samples& samples) {
  samples.Add({"two_ranks", {ExchangedIds(), ExpertHomes()}, {{"rank", 1}, {"per_rank", 3}}});
}

void OfPickReplicas(Samples& samples) {
  samples.Add(
      {"two_ranks", {ExchangedIds(), Ints({5, 3}, {2, 0, 5, 2, 6, 1, 1, 2, 0, 0, 0, 0, 2, 4, 3})}});
}

void OfCountLoad(Samples& samples) {
  samples.Add({"five_experts", {ExchangedIds(), samples.random().Indices({5}, 100)}});
}

void OfScatterRows(Samples& samples) {
  samples.Add({.name = "two_ranks",
               .inputs = {samples.Rows(kExchangedTokens, 72), ExchangedSlots()},
               .attributes = {{"ranks", 2}},
               .rows_in_use = {{0, 7}},
               .exact = true});
}

void OfSumRows(Samples& samples) {
  samples.Add(
      {"two_ranks",
       {samples.random().Values({2 * (kExchangedTokens + kSpareCapacity), 72}), ExchangedSlots()}});
}

void OfSumBlocks(Samples& samples) {
  samples.Add({"three_blocks", {samples.random().Values({6, 72})}, {{"blocks", 3}}});
}

void OfClipSequences(Samples& samples) {
  samples.Add(
      {"second_chunk",
       {By(Symbol::kSequences, Ints({3, 2}, {0, 3, 3, 14, 17, 1})), Sized(Symbol::kTokens, 8)},
       {{"chunk", 1}}});
}

void OfSpreadOffsets(Samples& samples) {
  samples.Add({"middle_slice", {Ints({4}, {0, 5, 5, 9})}, {{"slices", 3}, {"slice", 1}}});
}

void OfLiveCounts(Samples& samples) {
  samples.Add({"by_size",
               {Sized(Symbol::kTokens, 19), Sized(Symbol::kCapacity, 8), Sized(Symbol::kOutputs, 2),
                Sized(Symbol::kPages, 5), Sized(Symbol::kTableEntries, 6)}});
}

void OfLocateRows(Samples& samples) {
  samples.Add({"three_sequences",
               {Sized(Symbol::kTokens, 6), By(Symbol::kSequences, Ints({3}, {3, 1, 2})),
                By(Symbol::kSequences, Ints({3}, {20, 7, 2})), Sized(Symbol::kTableEntries, 6)}});
}

}  // namespace

SampleList RankSamples() {
  return {{"clip_sequences", OfClipSequences},
          {"count_load", OfCountLoad},
          {"live_counts", OfLiveCounts},
          {"locate_rows", OfLocateRows},
          {"own_experts", OfOwnExperts},
          {"pick_ranks", OfPickRanks},
          {"pick_replicas", OfPickReplicas},
          {"scatter_rows", OfScatterRows},
          {"spread_offsets", OfSpreadOffsets},
          {"sum_blocks", OfSumBlocks},
          {"sum_rows", OfSumRows}};
}

}  // namespace moe::probe
