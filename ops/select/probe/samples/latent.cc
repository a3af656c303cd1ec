// Latent attention.

#include "ops/select/probe/latent_builders.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

constexpr Latents kTinyLatents{{3, 10, 7, 4}, 21};

template <Case (*kMake)(Random&, const Latents&, int64_t)>
void OfLatentRows(Samples& samples) {
  samples.Add(kMake(samples.random(), kTinyLatents, 5));
  if (samples.tiled()) samples.Add(kMake(samples.random(), {{2, 72, 80, 16}, 200}, 70));
}

void OfLatentWrite(Samples& samples) {
  samples.Add(LatentWriteCase(samples.random(), kTinyLatents, {{14, 4}, {0, 1}}));
}

void OfLatentAttention(Samples& samples) {
  struct Step {
    Latents latents;
    std::vector<Sequence> sequences;
  };
  constexpr Latents kPublished{{3, 128, 128, 64}, 512};
  for (const auto& [latents, sequences] :
       samples.Among<Step>({{kTinyLatents, {{99, 1}, {0, 1}}}, {kTinyLatents, {{70, 5}, {0, 9}}}},
                           {{kPublished, {{200, 1}, {0, 1}}}, {kPublished, {{50, 23}}}})) {
    samples.Add(LatentAttentionCase(samples.random(), latents, sequences));
  }
}

}  // namespace

SampleList LatentSamples() {
  return {{"absorb_queries", OfLatentRows<AbsorbCase>},
          {"expand_values", OfLatentRows<ExpandCase>},
          {"latent_cache_write", OfLatentWrite},
          {"latent_heads", OfLatentRows<LatentHeadsCase>},
          {"latent_heads_grad", OfLatentRows<LatentHeadsGradCase>},
          {"paged_latent_attention", OfLatentAttention}};
}

}  // namespace moe::probe
