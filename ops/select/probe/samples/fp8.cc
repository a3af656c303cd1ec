// The quantisers, and the products of what they make.

#include "ops/select/probe/fp8_builders.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

using enum DType;

Routing FewRows(Samples& samples) { return Routing::WithCounts(samples.random(), {14, 0, 2}, 2); }

// The first expert has more rows than a block, and than a GPU's tile.
Routing ManyRows(Samples& samples) {
  return Routing::WithCounts(samples.random(), {290, 0, 17}, 2);
}

template <auto kCase>
void OfGroupedQuantiser(Samples& samples) {
  samples.Add(kCase(samples.random(), FewRows(samples), 139, {kE4M3, true, false}));
  samples.Add(kCase(samples.random(), FewRows(samples), 24, {kE5M2, false, true}));
}

void OfQuantiseWeights(Samples& samples) {
  samples.Add(QuantiseWeightsCase(samples.random(), {2, 9, 131}, false, false));
  samples.Add(QuantiseWeightsCase(samples.random(), {2, 131, 9}, true, true));
}

void OfExpertAmax(Samples& samples) {
  samples.Add(ExpertAmaxCase(samples.random(), FewRows(samples), 27, true));
  samples.Add({.name = "weights", .inputs = {samples.random().Weights({3, 5, 24})}, .exact = true});
}

void OfScalesFromAmax(Samples& samples) {
  samples.Add({.name = "delayed",
               .inputs = {Floats({3}, {1, 0, 5}), Floats({3}, {2, 0, 0}), Floats({3}, {0, 1, 2})},
               .exact = true});
}

void OfRouteQuantise(Samples& samples) {
  samples.Add(RouteQuantiseCase(samples.random(), 5, 12, 136, {.top_k = 3}));
  samples.Add(RouteQuantiseCase(samples.random(), 3, 140, 13, {.top_k = 2, .sigmoid = true}));
}

void OfScaledDispatch(Samples& samples) {
  samples.Add(ScaledDispatchCase(samples.random(), FewRows(samples), 144, kE4M3));
}

void OfScaledScatterRows(Samples& samples) {
  samples.Add(ScaledScatterRowsCase(samples.random(), 5, 144));
}

void OfScaledGemm(Samples& samples) {
  Random& random = samples.random();
  samples.Add(ScaledGemmCase(random, FewRows(samples), {8, 272}, kE4M3));
  samples.Add(ScaledGemmCase(random, FewRows(samples), {136, 16}, kE5M2));
  if (!samples.tiled()) return;
  samples.Add(ScaledGemmCase(random, FewRows(samples), {264, 272}, kE4M3));
  samples.Add(ScaledGemmCase(random, ManyRows(samples), {136, 144}, kE4M3));
}

void OfScaledSwiglu(Samples& samples) {
  Random& random = samples.random();
  samples.Add(ScaledSwigluCase(random, FewRows(samples), {9, 140}, true));
  samples.Add(ScaledSwigluCase(random, FewRows(samples), {131, 7}, false));
  if (!samples.tiled()) return;
  samples.Add(ScaledSwigluCase(random, FewRows(samples), {256, 144}, true));
  for (const bool gathered : {false, true}) {
    samples.Add(ScaledSwigluCase(random, ManyRows(samples), {128, 32}, gathered));
  }
}

void OfScaledWeightGrad(Samples& samples) {
  Random& random = samples.random();
  Case carried = ScaledWeightGradCase(random, FewRows(samples), {16, 24}, kE5M2);
  carried.inputs.push_back(random.Values({3, 16, 24}));
  samples.Add(std::move(carried));
  Case rounded = ScaledWeightGradCase(random, ManyRows(samples), {8, 16}, kE4M3);
  rounded.attributes["f32_output"] = false;
  samples.Add(std::move(rounded));
  if (!samples.tiled()) return;
  samples.Add(ScaledWeightGradCase(random, ManyRows(samples), {136, 136}, kE4M3));
}

// Few tokens, which choose at most half as many experts as there are.
void OfScaledRoutedExperts(Samples& samples) {
  Random& random = samples.random();
  samples.Add(ScaledRoutedExpertsCase(random, 3, 16, {16, 16}, {.top_k = 2, .scale = 2.5}));
  if (!samples.tiled()) return;
  samples.Add(ScaledRoutedExpertsCase(random, 1, 8, {144, 144}, {.top_k = 2, .sigmoid = true}));
}

}  // namespace

SampleList Fp8Samples() {
  return {{"expert_amax", OfExpertAmax},
          {"quantise_columns", OfGroupedQuantiser<QuantiseColumnsCase>},
          {"quantise_rows", OfGroupedQuantiser<QuantiseRowsCase>},
          {"quantise_weights", OfQuantiseWeights},
          {"route_quantise", OfRouteQuantise},
          {"scaled_dispatch", OfScaledDispatch},
          {"scaled_gemm", OfScaledGemm},
          {"scaled_routed_experts", OfScaledRoutedExperts},
          {"scaled_scatter_rows", OfScaledScatterRows},
          {"scaled_swiglu", OfScaledSwiglu},
          {"scaled_weight_grad", OfScaledWeightGrad},
          {"scales_from_amax", OfScalesFromAmax}};
}

}  // namespace moe::probe
