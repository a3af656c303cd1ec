// Latent attention.

#include <algorithm>
#include <cmath>

#include "ops/select/probe/latent_builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

constexpr Latents kOdd{{3, 11, 13, 6}, 27}, kEven{{5, 72, 24, 8}, 136};

constexpr Latents Published(int64_t heads) { return {{heads, 128, 128, 64}, 512}; }

Operand OneRow(std::vector<float> values) {
  const Dims dims{1, std::ssize(values)};
  return ByToken(Floats(dims, std::move(values)));
}

// Two heads, in which a key and a value have one column each.
Case OfTwoHeads(std::vector<Operand> inputs, Results expected) {
  return {.name = "by_hand",
          .inputs = std::move(inputs),
          .attributes = {{"key_size", 1}, {"value_size", 1}},
          .expected = std::move(expected)};
}

void RunLatentRows(Suite& suite, Case (*make)(Random&, const Latents&, int64_t)) {
  for (const Latents& latents : {kOdd, kEven}) {
    for (const int64_t rows : {0, 1, 17, 131}) suite.run(make(suite.random, latents, rows));
  }
  Case published = make(suite.random, Published(2), suite.large ? 200 : 3);
  published.heavy = suite.large;
  suite.run(published);
}

void LatentHeads(Suite& suite) {
  suite.run(
      OfTwoHeads({OneRow({1, 2, 3, 4}), OneRow({9})}, {OneRow({1, 9, 3, 9}), OneRow({2, 4})}));
  RunLatentRows(suite, LatentHeadsCase);
}

void LatentHeadsGrad(Suite& suite) {
  suite.run(
      OfTwoHeads({OneRow({1, 5, 3, 6}), OneRow({2, 4})}, {OneRow({1, 2, 3, 4}), OneRow({11})}));
  RunLatentRows(suite, LatentHeadsGradCase);
}

Operand TinyUpProjection() { return Floats({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}); }

void AbsorbQueries(Suite& suite) {
  suite.run(
      OfTwoHeads({OneRow({2, 9, -1, 7}), TinyUpProjection()}, {OneRow({2, 4, 9, -5, -6, 7})}));
  RunLatentRows(suite, AbsorbCase);
}

void ExpandValues(Suite& suite) {
  suite.run(OfTwoHeads({OneRow({1, 2, 1, -1}), TinyUpProjection()}, {OneRow({11, -1})}));
  RunLatentRows(suite, ExpandCase);
}

// Two pages for a latent and a shared key of one column each. Only the second is begun.
Operand TinyLatentCache(const std::vector<float>& rows) {
  Operand cache = Filled({2, kPageTokens, 2}, NAN);
  std::ranges::copy(rows, cache.floats.begin() + 2 * kPageTokens);
  return By(Symbol::kPages, cache);
}

void LatentCacheWrite(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {OneRow({2}), OneRow({3}), ByToken(Ints({1}, {kPageTokens + 1})),
                        ByToken(Ints({1}, {0})), By(Symbol::kTableEntries, Ints({2}, {0, 1})),
                        TinyLatentCache({7, 8})},
             .expected = {TinyLatentCache({7, 8, 2, 3})}});
  for (const Latents& latents : {kOdd, Published(1)}) {
    for (const std::vector<Sequence>& batch : std::vector<std::vector<Sequence>>{
             {}, {{21, 1}}, {{40, 1}, {0, 33}, {35, 18, 2}, {15, 2}}}) {
      suite.run(LatentWriteCase(suite.random, latents, batch));
    }
  }
}

void PagedLatentAttention(Suite& suite) {
  // With a scale of log 3, a shared key of 1 weighs three times as much as one of 0.
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({2, 2}, {0, 1, 0, 1})), ByToken(Ints({2}, {1, 2})),
                        ByToken(Ints({2}, {1, 1})), By(Symbol::kTableEntries, Ints({2}, {0, 1})),
                        TinyLatentCache({4, 0, 8, 1, 16, 0}),
                        By(Symbol::kSequences, Ints({1, 2}, {0, 2}))},
             .attributes = {{"scale", std::log(3.0)}, {"rank", 1}},
             .expected = {Floats({2, 1}, {7, 8.8})}});

  const auto run = [&](const Latents& latents, const std::vector<Sequence>& batch,
                       double sharpness = 1) {
    Case test = LatentAttentionCase(suite.random, latents, batch);
    test.attributes["scale"] = sharpness * test.attributes.Float("scale");
    test.heavy = latents.rank == 512 && latents.shape.heads > 2;
    suite.run(test);
  };
  const std::vector<Sequence> decode = {{300, 1}, {0, 1}, {15, 1}, {63, 1}, {64, 1}, {77, 1, 4}};
  const std::vector<Sequence> mixed = {{40, 1}, {0, 33}, {35, 18, 2}, {0, 1}, {127, 2}};
  for (const std::vector<Sequence>& batch : {{}, {{0, 1}}, {{1499, 1}}, decode, mixed}) {
    run(kOdd, batch);
  }
  run(kOdd, {{700, 1}, {200, 2}}, 8);
  run(Published(2), decode);
  if (!suite.large) return;

  std::vector<Sequence> crowd(150);
  for (Sequence& sequence : crowd) sequence.past = suite.random.Below(40);
  run(Published(16), crowd);
  for (const int64_t heads : {5, 16, 72}) {
    for (const std::vector<Sequence>& batch : {{}, decode, mixed}) run(Published(heads), batch);
  }
  run(Published(128), {{1499, 1}}, 8);
  // Enough keys for every split, and a prompt whose first rows see none of its last split.
  run(Published(4), {{9000, 1}});
  run(Published(4), {{120, 20}});
  run(Published(16), {{0, 290}, {500, 9}});
}

}  // namespace

CaseList LatentCases() {
  return {
      {"absorb_queries", AbsorbQueries},        {"expand_values", ExpandValues},
      {"latent_cache_write", LatentCacheWrite}, {"latent_heads", LatentHeads},
      {"latent_heads_grad", LatentHeadsGrad},   {"paged_latent_attention", PagedLatentAttention}};
}

}  // namespace moe::conformance
