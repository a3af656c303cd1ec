// Attention, rotary embedding and the KV cache.

#include "ops/select/probe/paged_batch.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

struct PackedSize {
  Heads heads;
  std::vector<int> lengths;
  int window = 0;
  int value_size = heads.size;
};

// In each the first sequence is longer than a block of keys.
std::vector<PackedSize> PackedSizes(const Samples& samples) {
  return samples.Among<PackedSize>(
      {{{1, 1, 8}, {99, 2}, 20}, {{2, 2, 22}, {9, 1, 5}, 0, 15}},
      {{{1, 2, 64}, {133, 9}}, {{1, 1, 128}, {197, 30}, 50}, {{1, 1, 192}, {131, 3}, 0, 128}});
}

Case PackedCase(Samples& samples, const PackedSize& size) {
  const std::vector<int32_t> positions = PackedPositions(size.lengths);
  const int64_t rows = std::ssize(positions);
  const Heads& heads = size.heads;
  return {Cat(rows, "_rows_", heads.name()),
          {samples.Rows(rows, heads.q_columns()), samples.Rows(rows, heads.kv_columns()),
           samples.Rows(rows, int64_t{heads.kv_heads} * size.value_size),
           ByToken(Ints({rows}, positions))},
          {{"head_size", heads.size}, {"scale", heads.scale()}, {"window", size.window}}};
}

void OfAttention(Samples& samples) {
  for (const PackedSize& size : PackedSizes(samples)) samples.Add(PackedCase(samples, size));
}

void OfAttentionGrad(Samples& samples) {
  for (const PackedSize& size : PackedSizes(samples)) {
    Case sample = PackedCase(samples, size);
    const Dims q = sample.inputs[0].dims;
    const int64_t columns = q[1] / size.heads.size * size.value_size;
    sample.inputs.insert(sample.inputs.begin(),
                         {samples.Rows(q[0], columns), samples.Rows(q[0], columns)});
    // The log-sums are taken as given, so they may be made up.
    if (size.heads.group > 1) {
      sample.inputs.push_back(samples.Rows(q[0], q[1] / size.heads.size, 0.3, 4));
    }
    samples.Add(std::move(sample));
  }
}

void OfPagedAttention(Samples& samples) {
  struct Step {
    Heads heads;
    std::vector<Sequence> sequences;
    int window = 0;
  };
  for (const auto& [heads, sequences, window] :
       samples.Among<Step>({{{1, 2, 24}, {{99, 1}, {0, 1}}}, {{2, 1, 10}, {{90, 9}, {0, 14}}, 70}},
                           {{{2, 4, 64}, {{300, 1}, {16, 1}, {0, 1}}},
                            {{1, 3, 128}, {{150, 1}}, 100},
                            {{1, 2, 64}, {{35, 131}, {20, 1}}},
                            {{1, 1, 128}, {{0, 70}, {67, 3}}, 21}})) {
    const PagedBatch paged(samples.random(), sequences, heads.kv_heads, heads.size, true);
    const bool decode = paged.rows() == std::ssize(sequences);
    samples.Add({Cat(decode ? "decode_" : "prompt_", heads.name()),
                 {samples.Rows(paged.rows(), heads.q_columns()), paged.positions,
                  paged.table_starts, paged.page_table, paged.cache, paged.sequences},
                 {{"scale", heads.scale()}, {"window", window}, {"decode", decode}}});
  }
}

// With the lengths of the norms' weights, which are 0 for none.
struct NormedHeads {
  Heads heads;
  int64_t q_norm, k_norm;
  double limit;
  int rotated = heads.size;

  int64_t columns() const { return heads.q_columns() + 2 * heads.kv_columns(); }
  Attributes attributes() const {
    return {{"epsilon", 0.3}, {"limit", limit}, {"rope_scale", 1.1}};
  }
  void AppendNorms(Samples& samples, Case& sample) const {
    if (q_norm == 0) return;
    sample.inputs.insert(sample.inputs.end(),
                         {samples.NormWeight(q_norm), samples.NormWeight(k_norm)});
  }
};

// Norms of each head, none, and norms of all heads. Only values that no norm has rounded are
// clamped.
std::vector<NormedHeads> NormedSizes(const Samples& samples) {
  return samples.Among<NormedHeads>({{{2, 2, 16}, 16, 16, 0}, {{1, 3, 10}, 0, 0, 1.5}},
                                    {{{2, 8, 128}, 2048, 256, 0}, {{1, 2, 64}, 0, 0, 1.5, 32}});
}

// It crosses the end of a page.
PagedBatch WritingStep(Samples& samples, const Heads& heads) {
  return {samples.random(), {{14, 4}, {0, 1}}, heads.kv_heads, heads.size, false};
}

void OfCacheWrite(Samples& samples) {
  for (const NormedHeads& size : NormedSizes(samples)) {
    const PagedBatch paged = WritingStep(samples, size.heads);
    const auto rows = [&] { return samples.Rows(paged.rows(), size.heads.kv_columns()); };
    samples.Add({.name = size.heads.name(),
                 .inputs = {rows(), rows(), paged.positions, paged.table_starts, paged.page_table,
                            paged.cache},
                 .exact = true});
  }
}

void OfAttentionInputs(Samples& samples) {
  for (const NormedHeads& size : NormedSizes(samples)) {
    const PagedBatch paged = WritingStep(samples, size.heads);
    Case sample{size.heads.name(),
                {samples.Rows(paged.rows(), size.columns(), 2), paged.positions, paged.table_starts,
                 paged.page_table, paged.cache, Frequencies(size.rotated)},
                size.attributes()};
    size.AppendNorms(samples, sample);
    samples.Add(std::move(sample));
  }
}

constexpr int64_t kRotatedRows = 5;

// Angles this large need a full range reduction.
Operand FarPositions(Samples& samples) {
  return ByToken(samples.random().Indices({kRotatedRows}, 130000));
}

void OfRope(Samples& samples) {
  for (const NormedHeads& size : NormedSizes(samples)) {
    samples.Add({size.heads.name(),
                 {samples.Rows(kRotatedRows, size.heads.q_columns()), FarPositions(samples),
                  Frequencies(size.heads.size)},
                 {{"scale", 1.1}}});
  }
  samples.Add({"neighbours_at_the_end",
               {samples.Rows(kRotatedRows, 48), FarPositions(samples), Frequencies(16)},
               {{"head_size", 24}, {"begin", 8}, {"interleaved", true}}});
}

template <bool kBackward>
void OfSplitHeads(Samples& samples) {
  for (const NormedHeads& size : NormedSizes(samples)) {
    const Heads& heads = size.heads;
    Case sample{heads.name(),
                {samples.Rows(kRotatedRows, size.columns(), 2), FarPositions(samples),
                 Frequencies(size.rotated)},
                size.attributes()};
    sample.attributes["head_size"] = int64_t{heads.size};
    size.AppendNorms(samples, sample);
    if (kBackward) {
      sample.inputs.insert(sample.inputs.begin(), {samples.Rows(kRotatedRows, heads.q_columns()),
                                                   samples.Rows(kRotatedRows, heads.kv_columns()),
                                                   samples.Rows(kRotatedRows, heads.kv_columns())});
    } else {
      sample.attributes["kv_columns"] = heads.kv_columns();
    }
    samples.Add(std::move(sample));
  }
}

}  // namespace

SampleList AttentionSamples() {
  return {{"attention", OfAttention},
          {"attention_grad", OfAttentionGrad},
          {"attention_inputs", OfAttentionInputs},
          {"cache_write", OfCacheWrite},
          {"keeping_attention", OfAttention},
          {"paged_attention", OfPagedAttention},
          {"rope", OfRope},
          {"rope_grad", OfRope},
          {"split_heads", OfSplitHeads<false>},
          {"split_heads_grad", OfSplitHeads<true>}};
}

}  // namespace moe::probe
