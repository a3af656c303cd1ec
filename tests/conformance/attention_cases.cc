// Attention, rotary embedding and the KV cache.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/defs/paging.h"
#include "ops/select/probe/builders.h"
#include "ops/select/probe/paged_batch.h"
#include "tests/conformance/case.h"
#include "tests/conformance/tiled_attention.h"

namespace moe::conformance {
namespace {

// Multiplications from which a case counts as heavy, and from which it needs a large machine.
constexpr int64_t kHeavy = 1'000'000;
constexpr int64_t kLarge = 22'000'000;

struct Batch {
  std::string_view name;
  std::vector<Sequence> sequences;
};

// A cache of two pages and one head of one number. Only the start of the second page is filled.
Operand TinyCache(const std::vector<float>& keys, const std::vector<float>& values) {
  Operand cache = Filled({2, 2, 1, kPageTokens, 1}, NAN);
  std::ranges::copy(keys, cache.floats.begin() + 2 * kPageTokens);
  std::ranges::copy(values, cache.floats.begin() + 3 * kPageTokens);
  return By(Symbol::kPages, cache);
}

void Rope(Suite& suite) {
  suite.run({.name = "quarter_turn",
             .inputs = {ByToken(Floats({1, 4}, {1, 2, 3, 4})), ByToken(Ints({1}, {2})),
                        Floats({2}, {std::numbers::pi / 4, 0})},
             .attributes = {{"scale", 2.0}},
             .expected = {Floats({1, 4}, {-6, 4, 2, 8})}});
  for (const bool interleaved : {false, true}) {
    suite.run({.name = Cat("part_of_a_head_", interleaved),
               .inputs = {ByToken(Floats({1, 6}, {7, 1, 2, 3, 4, 9})), ByToken(Ints({1}, {2})),
                          Floats({2}, {std::numbers::pi / 4, 0})},
               .attributes =
                   {{"scale", 2.0}, {"head_size", 6}, {"begin", 1}, {"interleaved", interleaved}},
               .expected = {interleaved ? Floats({1, 6}, {7, -4, 2, 6, 8, 9})
                                        : Floats({1, 6}, {7, -6, 4, 2, 8, 9})}});
    for (const auto [size, begin, rotated] :
         {std::array<int64_t, 3>{192, 128, 64}, {128, 0, 64}, {32, 24, 8}, {17, 11, 6}}) {
      suite.run(
          {Cat(rotated, "_of_", size, "_", interleaved),
           {ByToken(suite.random.Values({9, 3 * size})), ByToken(suite.random.Indices({9}, 130000)),
            Frequencies(rotated)},
           {{"scale", 1.1}, {"head_size", size}, {"begin", begin}, {"interleaved", interleaved}}});
    }
  }
  for (const int64_t size : {2, 24, 64, 128, 256}) {
    for (const int64_t rows : {0, 1, 70}) {
      // Angles this large need a full range reduction.
      suite.run({Cat(rows, "_rows_3x", size),
                 {ByToken(suite.random.Values({rows, 3 * size})),
                  ByToken(suite.random.Indices({rows}, 130000)), Frequencies(size)},
                 {{"scale", 1.1}}});
    }
  }
}

// With `keeping`, the cases are for keeping_attention.
void RunPackedAttention(Suite& suite, bool keeping) {
  // With a scale of log 3, a key of 1 weighs three times as much as a key of 0.
  const std::vector<Operand> inputs = {
      ByToken(Filled({4, 1}, 1)), ByToken(Floats({4, 1}, {0, 1, 0, 1})),
      ByToken(Floats({4, 1}, {4, 8, 16, 5})), ByToken(Ints({4}, {0, 1, 2, 0}))};
  for (const int window : {0, 2}) {
    Results expected = {Floats({4, 1}, {4, 7, window == 0 ? 8.8F : 10, 5})};
    if (keeping) {
      expected.push_back(
          Floats({4, 1}, {0, std::log(4.F), std::log(window == 0 ? 5.F : 4.F), std::log(3.F)}));
    }
    suite.run({.name = Cat("by_hand_window_", window),
               .inputs = inputs,
               .attributes = {{"head_size", 1}, {"scale", std::log(3.0)}, {"window", window}},
               .expected = expected});
  }

  const Batch batches[] = {{"idle", {}},
                           {"one_row", {{0, 1}}},
                           {"packed", {{0, 17}, {0, 1}, {0, 70}, {0, 2}}},
                           {"starts_midway", {{9, 20}, {0, 5}}},
                           {"long", {{0, 300}, {0, 129}}}};
  for (const Heads heads : {Heads{2, 2, 64}, {1, 1, 128}, {2, 3, 24}, {1, 2, 7}, {1, 1, 256}}) {
    for (const auto& [name, sequences] : batches) {
      const Operand positions = PagedBatch(suite.random, sequences, 1, 1, false).positions;
      const int64_t rows = positions.dims[0];
      const auto random = [&](int64_t columns) {
        return ByToken(suite.random.Values({rows, columns}));
      };
      for (const int window : {0, 19}) {
        suite.run({.name = Cat(name, "_", heads.name(), "_window_", window),
                   .inputs = {random(heads.q_columns()), random(heads.kv_columns()),
                              random(heads.kv_columns()), positions},
                   .attributes = {{"head_size", heads.size},
                                  {"scale", heads.scale()},
                                  {"window", window}},
                   .heavy = rows > 100});
      }
    }
  }
  ForEachShortValues(suite.random, suite.run);
  if (!suite.large) return;
  ForEachTiledAttention(suite.random, suite.run);
}

void Attention(Suite& suite) { RunPackedAttention(suite, false); }
void KeepingAttention(Suite& suite) { RunPackedAttention(suite, true); }

void RunPagedAttention(Suite& suite, const Batch& batch, Heads heads, int window,
                       double sharpness) {
  int64_t work = 0;
  bool decode = true;
  for (const Sequence& sequence : batch.sequences) {
    const int seen = sequence.past + sequence.rows / 2 + 1;
    work += sequence.rows * heads.q_columns() * (window > 0 ? std::min(seen, window) : seen);
    decode = decode && sequence.rows == 1;
  }
  if (work > kLarge && !suite.large) return;

  const PagedBatch paged(suite.random, batch.sequences, heads.kv_heads, heads.size, true);
  Case test{
      .name = Cat(batch.name, "_", heads.name(), "_window_", window),
      .inputs = {ByToken(suite.random.Values({paged.rows(), heads.q_columns()})), paged.positions,
                 paged.table_starts, paged.page_table, paged.cache, paged.sequences},
      .attributes = {{"scale", sharpness * heads.scale()}, {"window", window}, {"decode", decode}},
      .heavy = work > kHeavy};
  suite.run(test);
  if (!decode || window > 0) return;
  test.name += "_not_marked_decode";
  test.attributes["decode"] = false;
  suite.run(test);
}

void PagedAttention(Suite& suite) {
  suite.run(
      {.name = "by_hand",
       .inputs = {ByToken(Filled({2, 1}, 1)), ByToken(Ints({2}, {1, 2})),
                  ByToken(Ints({2}, {1, 1})), By(Symbol::kTableEntries, Ints({2}, {0, 1})),
                  TinyCache({0, 1, 0}, {4, 8, 16}), By(Symbol::kSequences, Ints({1, 2}, {0, 2}))},
       .attributes = {{"scale", std::log(3.0)}},
       .expected = {Floats({2, 1}, {7, 8.8})}});

  Batch crowd{"decode_crowd"};
  for (int i = 0; i < 70; ++i) crowd.sequences.push_back({.past = suite.random.Below(90)});
  const Batch first_token{"first_token", {{0, 1}}};
  const Batch decode_long{"decode_long", {{1499, 1}}};
  const Batch decode{"decode", {{300, 1}, {0, 1}, {15, 1}, {16, 1}, {63, 1}, {64, 1}, {77, 1, 4}}};
  const Batch mixed{"mixed", {{40, 1}, {0, 33}, {35, 18, 2}, {0, 1}, {127, 2}, {5, 3}}};
  const Batch prompts{"prompts", {{0, 64}, {0, 129}, {0, 65}}};
  const Batch chunks{"chunks", {{1100, 1}, {203, 400}, {1030, 130, 60}, {0, 257}}};

  RunPagedAttention(suite, {"idle", {}}, {2, 2, 64}, 0, 1);
  for (const Heads heads : {Heads{2, 2, 64}, {2, 1, 128}, {1, 8, 128}, {3, 3, 24}}) {
    for (const Batch& batch : {first_token, decode_long, decode, crowd, mixed, prompts, chunks}) {
      RunPagedAttention(suite, batch, heads, 0, 1);
    }
    for (const int window : {1, 21, 128}) {
      for (const Batch& batch : {decode, mixed}) RunPagedAttention(suite, batch, heads, window, 1);
    }
    RunPagedAttention(suite, decode_long, heads, 700, 1);
    RunPagedAttention(suite, chunks, heads, 100, 1);
  }
  for (const Heads heads : {Heads{3, 1, 64},
                            {1, 3, 64},
                            {2, 4, 128},
                            {1, 5, 128},
                            {1, 6, 64},
                            {2, 7, 64},
                            {1, 16, 64},
                            {1, 16, 128},
                            {1, 2, 7},
                            {1, 2, 80},
                            {1, 2, 256}}) {
    for (const Batch& batch : {decode, mixed}) RunPagedAttention(suite, batch, heads, 0, 1);
  }
  // Scores so far apart that the running maximum matters.
  RunPagedAttention(suite, {"sharp_decode", decode_long.sequences}, {2, 2, 64}, 0, 8);
  RunPagedAttention(suite, {"sharp_chunk", {{200, 70}}}, {2, 2, 64}, 0, 8);
}

// Steps that write to the cache. No two sequences write to one page.
std::vector<Batch> WritingBatches() {
  return {{"idle", {}},
          {"one_row", {{21, 1}}},
          {"mixed", {{40, 1}, {0, 33}, {35, 18, 2}, {15, 2}, {0, 1}}},
          {"chunk", {{203, 150}}}};
}

void CacheWrite(Suite& suite) {
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 1}, {2})), ByToken(Floats({1, 1}, {3})),
                        ByToken(Ints({1}, {kPageTokens + 1})), ByToken(Ints({1}, {0})),
                        By(Symbol::kTableEntries, Ints({2}, {0, 1})), TinyCache({7}, {8})},
             .expected = {TinyCache({7, 2}, {8, 3})}});
  for (const Heads heads : {Heads{2, 1, 64}, {4, 1, 128}, {3, 1, 7}}) {
    for (const Batch& batch : WritingBatches()) {
      const PagedBatch paged(suite.random, batch.sequences, heads.kv_heads, heads.size, false);
      const Dims dims = {paged.rows(), heads.kv_columns()};
      suite.run({.name = Cat(batch.name, "_", heads.name()),
                 .inputs = {ByToken(suite.random.Values(dims)), ByToken(suite.random.Values(dims)),
                            paged.positions, paged.table_starts, paged.page_table, paged.cache},
                 .exact = true});
    }
  }
}

void AttentionInputs(Suite& suite) {
  // (1, 7) has an RMS of 5 and (2, 2) one of 2. The angle is a quarter turn.
  Operand before = By(Symbol::kPages, Filled({1, 2, 1, kPageTokens, 2}, NAN)), after = before;
  std::ranges::copy(std::array{4.F, 2.F}, after.floats.begin() + 2);
  std::ranges::copy(std::array{3.F, -1.F}, after.floats.begin() + 2 * kPageTokens + 2);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(Floats({1, 6}, {1, 7, 2, 2, 9, -1})), ByToken(Ints({1}, {1})),
                        ByToken(Ints({1}, {0})), By(Symbol::kTableEntries, Ints({1}, {0})), before,
                        Floats({1}, {std::numbers::pi / 2}), Filled({2}, 5), Floats({2}, {1, -2})},
             .attributes = {{"limit", 3.0}, {"rope_scale", 2.0}},
             .expected = {Floats({1, 2}, {-6, 2}), after}});

  Random& random = suite.random;
  for (const Heads heads : {Heads{2, 2, 64}, {2, 8, 128}, {3, 1, 24}, {1, 3, 10}, {1, 1, 256}}) {
    struct Options {
      std::string_view name;
      int64_t q_norm, k_norm;  // The lengths of the weights.
      double limit;
    };
    for (const auto [name, q_norm, k_norm, limit] :
         {Options{"plain", 0, 0, 0},
          {"clamp", 0, 0, 1.5},
          {"head_norm", heads.size, heads.size, 0},
          {"row_norm_clamp", heads.q_columns(), heads.kv_columns(), 1.25},
          {"k_norm_only", 0, heads.size, 0}}) {
      for (const Batch& batch : WritingBatches()) {
        const PagedBatch paged(random, batch.sequences, heads.kv_heads, heads.size, false);
        if (paged.rows() > 100 && heads.size != 64 && !suite.large) continue;
        const auto weight = [&](int64_t n) { return n > 0 ? random.Values({n}, 0.3, 1) : kAbsent; };
        const int64_t columns = heads.q_columns() + 2 * heads.kv_columns();
        suite.run({.name = Cat(name, "_", batch.name, "_", heads.name()),
                   .inputs = {ByToken(random.Values({paged.rows(), columns}, 2)), paged.positions,
                              paged.table_starts, paged.page_table, paged.cache,
                              Frequencies(heads.size), weight(q_norm), weight(k_norm)},
                   .attributes = {{"epsilon", 0.2}, {"limit", limit}, {"rope_scale", 1.1}},
                   .heavy = paged.rows() * columns > 50000});
      }
    }
  }
  for (const auto& [size, rotated] : {std::pair(128, 64), {64, 16}, {64, 48}, {22, 6}}) {
    const PagedBatch paged(random, {{40, 1}, {14, 5}}, 2, size, false);
    suite.run(
        {.name = Cat("turning_", rotated, "_of_", size),
         .inputs = {ByToken(random.Values({paged.rows(), 10 * int64_t{size}})), paged.positions,
                    paged.table_starts, paged.page_table, paged.cache, Frequencies(rotated),
                    random.Values({size}, 0.3, 1), random.Values({size}, 0.3, 1)},
         .attributes = {{"rope_scale", 1.1}}});
  }
  const PagedBatch far(random, {{60000, 3}}, 1, 8, false);
  suite.run({.name = "large_angles",
             .inputs = {ByToken(random.Values({3, 24})), far.positions, far.table_starts,
                        far.page_table, far.cache, Frequencies(8)}});
}

}  // namespace

CaseList AttentionCases() {
  return {{"attention", Attention},
          {"attention_inputs", AttentionInputs},
          {"cache_write", CacheWrite},
          {"keeping_attention", KeepingAttention},
          {"paged_attention", PagedAttention},
          {"rope", Rope}};
}

}  // namespace moe::conformance
