// The experts' products and their gradients.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

struct GroupedSize {
  std::string name;
  std::vector<int> counts;
  Matrix matrix;
};

// Each has an empty expert, one with few rows and one with many.
std::vector<GroupedSize> GroupedSizes(const Samples& samples) {
  return samples.Among<GroupedSize>(
      {{"deep", {14, 0, 2}, {8, 264}}, {"ragged", {0, 3, 17}, {27, 13}}},
      {{"wide", {19, 0, 3}, {264, 264}}, {"tall", {270, 0, 17}, {72, 40}}});
}

// Calls add(name, routing, matrix, gathered). A GPU has other kernels for rows that it gathers.
template <typename Add>
void ForGatheredAndNot(Samples& samples, Add add) {
  for (bool gathered = true; const auto& [name, counts, matrix] : GroupedSizes(samples)) {
    const Routing routing = Routing::WithCounts(samples.random(), counts, 2);
    add(name, routing, matrix, gathered);
    if (samples.tiled() && matrix.in % 8 == 0) add(name, routing, matrix, !gathered);
    gathered = !gathered;
  }
}

template <bool kBackward>
void OfGroupedProduct(Samples& samples) {
  Random& random = samples.random();
  for (const auto& [name, counts, matrix] : GroupedSizes(samples)) {
    const Routing routing = Routing::WithCounts(random, counts, 2);
    samples.Add(
        {.name = name,
         .inputs = {routing.Rows(random, kBackward ? matrix.out : matrix.in),
                    random.Weights({routing.experts, matrix.out, matrix.in}), routing.offsets},
         .rows_in_use = {{0, routing.rows_in_use}}});
  }
}

template <bool kKeeping>
void OfGroupedSwiglu(Samples& samples) {
  ForGatheredAndNot(samples, [&](auto& name, auto& routing, Matrix matrix, bool gathered) {
    Case sample = SwigluCase(samples.random(), name, routing, matrix, gathered);
    if (kKeeping) sample.rows_in_use[1] = routing.rows_in_use;
    samples.Add(std::move(sample));
  });
}

void OfGroupedSwigluGrad(Samples& samples) {
  ForGatheredAndNot(samples, [&](auto& name, auto& routing, Matrix matrix, bool gathered) {
    samples.Add(SwigluGradCase(samples.random(), name, routing, matrix, gathered));
  });
}

void OfGroupedWeightGrad(Samples& samples) {
  Random& random = samples.random();
  for (int turn = 0; const auto& [name, counts, matrix] : GroupedSizes(samples)) {
    const Routing routing = Routing::WithCounts(random, counts, 2);
    // The three kinds of result take turns.
    for (const int gathered : {-1, 0, 1}) {
      Case sample = WeightGradCase(random, name, routing, matrix, gathered);
      const int kind = (turn + gathered + 1) % 3;
      if (kind == 1) sample.attributes["f32_output"] = false;
      if (kind == 2)
        sample.inputs.push_back(random.Values({routing.experts, matrix.out, matrix.in}));
      // Two sizes are enough for a CPU to meet all.
      if (samples.tiled() || (turn == 0) == (gathered < 0)) samples.Add(std::move(sample));
    }
    ++turn;
  }
}

void OfRoutedSwigluGrad(Samples& samples) {
  Random& random = samples.random();
  const Routing routing = Routing::WithCounts(random, {4, 0, 3}, 2);
  const int64_t rows = routing.rows_in_use;
  for (const int64_t width : samples.Among<int64_t>({72, 13}, {1032})) {
    samples.Add({.name = Cat("F", width),
                 .inputs = {routing.Rows(random, width), routing.Rows(random, 2 * width),
                            ByToken(random.Values(routing.ids.dims, 0.2, 0.4)), routing.offsets,
                            routing.sources, routing.places},
                 .rows_in_use = {{0, rows}, {1, rows}, {2, rows}}});
  }
}

void OfGroupedBiasGrad(Samples& samples) {
  Random& random = samples.random();
  const Routing routing = Routing::WithCounts(random, {5, 0, 37}, 2);
  samples.Add({"plain", {routing.Rows(random, 520), routing.offsets}});
  samples.Add({"weighted", {routing.Rows(random, 13), routing.offsets, routing.Rows(random, 1)}});
}

void OfRoutedBiasGrad(Samples& samples) {
  Random& random = samples.random();
  const Routing routing = Routing::WithCounts(random, {4, 0, 3}, 2);
  samples.Add({.name = "H77",
               .inputs = {routing.Rows(random, 77), random.Weights({routing.experts, 77}),
                          ByToken(random.Values(routing.ids.dims)), routing.offsets, routing.places,
                          routing.Rows(random, 1)},
               .rows_in_use = {{0, routing.rows_in_use}, {1, routing.rows_in_use}}});
}

// Few tokens, which choose at most half as many experts as there are.
void OfRoutedExperts(Samples& samples) {
  struct Layer {
    int64_t tokens, experts, hidden, width;
    bool biased;
  };
  Random& random = samples.random();
  for (const auto [tokens, experts, hidden, width, biased] : samples.Among<Layer>(
           {{3, 16, 24, 16, false}}, {{1, 8, 1032, 24, true}, {1, 8, 24, 1032, false}})) {
    const RouteOptions options{.top_k = 2, .sigmoid = biased, .scale = 2.5};
    const Operand bias = biased ? random.Values({experts}, 0.1) : kAbsent;
    samples.Add({Cat("T", tokens, "_H", hidden, "_F", width),
                 {samples.Rows(tokens, hidden), random.Weights({experts, 2 * width, hidden}),
                  random.Weights({experts, hidden, width}),
                  ClearLogits(random, tokens, experts, bias, options), bias},
                 AttributesOf(options)});
  }
}

}  // namespace

SampleList ExpertSamples() {
  return {
      {"grouped_bias_grad", OfGroupedBiasGrad},     {"routed_bias_grad", OfRoutedBiasGrad},
      {"grouped_gemm", OfGroupedProduct<false>},    {"grouped_input_grad", OfGroupedProduct<true>},
      {"grouped_swiglu", OfGroupedSwiglu<false>},   {"grouped_swiglu_grad", OfGroupedSwigluGrad},
      {"grouped_weight_grad", OfGroupedWeightGrad}, {"keeping_swiglu", OfGroupedSwiglu<true>},
      {"routed_experts", OfRoutedExperts},          {"routed_swiglu_grad", OfRoutedSwigluGrad}};
}

}  // namespace moe::probe
