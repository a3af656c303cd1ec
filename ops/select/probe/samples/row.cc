// The ops that take each row by itself, and their gradients.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

using RowCase = Case(Samples& samples, int64_t rows, int64_t columns);

// Rows of whole vectors, rows with a tail, and rows that take a block several steps.
template <RowCase make>
void OnRows(Samples& samples) {
  for (const Dims& dims : samples.Among<Dims>({{5, 72}, {3, 37}}, {{9, 2568}})) {
    Case sample = make(samples, dims[0], dims[1]);
    sample.name = Cat(dims[0], "x", dims[1]);
    samples.Add(std::move(sample));
  }
}

Case AddRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns), s.Rows(rows, columns)},
          .attributes = {{"scale", 0.22}}};
}

Case AccumulateRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns), s.Rows(rows, columns)}};
}

Case ClampRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns)}, .attributes = {{"limit", 0.75}}, .exact = true};
}

Case ClampGradRows(Samples& s, int64_t rows, int64_t columns) {
  Case sample = ClampRows(s, rows, columns);
  sample.inputs.push_back(s.Rows(rows, columns));
  return sample;
}

// Some ids are past the table.
Case EmbeddingRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {ByToken(s.random().Indices({3 * rows}, 7)), s.random().Values({6, columns})},
          .attributes = {{"scale", 1.7}}};
}

Case EmbeddingGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(3 * rows, columns), ByToken(s.random().Indices({3 * rows}, 7))},
          .attributes = {{"rows", 6}, {"scale", 1.7}}};
}

Case BiasGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns)}};
}

// Rows of 72 are normed head by head.
int64_t NormLength(int64_t columns) { return columns == 72 ? 24 : columns; }

Case NormRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns, 2), s.NormWeight(NormLength(columns))},
          .attributes = {{"epsilon", 0.3}}};
}

Case AddNormRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns, 2), s.Rows(rows, columns), s.NormWeight(columns)},
          .attributes = {{"scale", 0.22}, {"epsilon", 0.3}}};
}

Case NormInputGradRows(Samples& s, int64_t rows, int64_t columns) {
  Case sample = NormRows(s, rows, columns);
  sample.inputs.insert(sample.inputs.begin(), s.Rows(rows, columns));
  return sample;
}

Case NormWeightGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns), s.Rows(rows, columns, 2)},
          .attributes = {{"length", NormLength(columns)}, {"epsilon", 0.3}}};
}

Case NormGradRows(Samples& s, int64_t rows, int64_t columns) {
  Case sample{.inputs = {s.Rows(rows, columns), s.Rows(rows, columns, 2), s.NormWeight(columns)},
              .attributes = {{"epsilon", 0.3}}};
  if (columns == 72) return sample;
  sample.inputs.insert(sample.inputs.end(), {s.Rows(rows, columns), s.Rows(rows, columns)});
  sample.attributes["branch_scale"] = 0.22;
  return sample;
}

Case GateRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns), s.Rows(rows, 1, 2)}};
}

// The means keep a row's product from cancelling, which would leave only its rounding.
Case GateGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns, 1, 1), s.Rows(rows, columns, 1, 1), s.Rows(rows, 1, 2)}};
}

Case SliceRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns)},
          .attributes = {{"begin", 16}, {"end", columns - 8}},
          .exact = true};
}

Case SliceGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns)},
          .attributes = {{"begin", 16}, {"columns", columns + 24}},
          .exact = true};
}

Case SwigluRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, 2 * columns, 2)}};
}

Case SwigluGradRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(rows, columns), s.Rows(rows, 2 * columns, 2)}};
}

Case TakenRows(Samples& s, int64_t rows, int64_t columns) {
  return {.inputs = {s.Rows(7, columns), By(Symbol::kOutputs, s.random().Indices({rows}, 7))},
          .exact = true};
}

}  // namespace

SampleList RowSamples() {
  return {{"accumulate", OnRows<AccumulateRows>},
          {"add", OnRows<AddRows>},
          {"add_into", OnRows<AccumulateRows>},
          {"add_rms_norm", OnRows<AddNormRows>},
          {"clamp", OnRows<ClampRows>},
          {"clamp_grad", OnRows<ClampGradRows>},
          {"embedding", OnRows<EmbeddingRows>},
          {"embedding_grad", OnRows<EmbeddingGradRows>},
          {"linear_bias_grad", OnRows<BiasGradRows>},
          {"rms_norm", OnRows<NormRows>},
          {"rms_norm_grad", OnRows<NormGradRows>},
          {"rms_norm_input_grad", OnRows<NormInputGradRows>},
          {"rms_norm_weight_grad", OnRows<NormWeightGradRows>},
          {"sigmoid_gate", OnRows<GateRows>},
          {"sigmoid_gate_grad", OnRows<GateGradRows>},
          {"slice", OnRows<SliceRows>},
          {"slice_grad", OnRows<SliceGradRows>},
          {"swiglu", OnRows<SwigluRows>},
          {"swiglu_grad", OnRows<SwigluGradRows>},
          {"take_rows", OnRows<TakenRows>}};
}

}  // namespace moe::probe
