// The products with packed weights. A variant has other code for each packing.

#include "ops/select/probe/packed_builders.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

// Calls add(routing, matrix, form, gathered). Each routing has an empty expert, one with few rows
// and one with many. A CPU takes rows of under 128 weights in floats.
template <typename Add>
void ForPackedSizes(Samples& samples, Add add) {
  for (const Packing packing : kPackings) {
    const bool biased = packing != Packing::kInt4;
    const Routing few = Routing::WithCounts(samples.random(), {14, 0, 3}, 2);
    add(few, Matrix{9, 160}, PackedForm{packing, biased}, true);
    add(few, Matrix{16, 32}, PackedForm{packing, !biased}, false);
    if (!samples.tiled()) continue;
    add(few, Matrix{192, 320}, PackedForm{packing, !biased}, true);
    add(Routing::WithCounts(samples.random(), {270, 0, 17}, 2), Matrix{64, 128},
        PackedForm{packing, biased}, biased);
  }
}

void OfPackedGemm(Samples& samples) {
  ForPackedSizes(samples, [&](const Routing& routing, Matrix matrix, PackedForm form, bool) {
    samples.Add(PackedGemmCase(samples.random(), routing, matrix, form));
  });
}

void OfPackedSwiglu(Samples& samples) {
  ForPackedSizes(samples,
                 [&](const Routing& routing, Matrix matrix, PackedForm form, bool gathered) {
                   samples.Add(PackedSwigluCase(samples.random(), routing, matrix, form, gathered));
                 });
}

// Few tokens, which choose at most half as many experts as there are.
void OfPackedRoutedExperts(Samples& samples) {
  Random& random = samples.random();
  for (const Packing packing : kPackings) {
    samples.Add(
        PackedRoutedExpertsCase(random, 3, 16, {64, 32}, {packing}, {.top_k = 2, .scale = 2.5}));
    if (!samples.tiled()) continue;
    samples.Add(PackedRoutedExpertsCase(random, 1, 8, {192, 128}, {packing, true},
                                        {.top_k = 2, .sigmoid = true}));
  }
}

}  // namespace

SampleList PackedSamples() {
  return {{"packed_gemm", OfPackedGemm},
          {"packed_routed_experts", OfPackedRoutedExperts},
          {"packed_swiglu", OfPackedSwiglu}};
}

}  // namespace moe::probe
