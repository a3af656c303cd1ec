#pragma once

// Cases of the ops of latent attention, for the samples and the conformance cases alike.

#include "ops/defs/latent/layout.h"
#include "ops/select/probe/case.h"
#include "ops/select/probe/paged_batch.h"

namespace moe::probe {

struct Latents {
  LatentShape shape;
  int rank;

  int columns() const { return static_cast<int>(rank + shape.shared_size); }
  std::string name() const { return Cat(shape.heads, "x", shape.head_size(), "_of_", rank); }
};

Case LatentHeadsCase(Random& random, const Latents& latents, int64_t rows);
Case LatentHeadsGradCase(Random& random, const Latents& latents, int64_t rows);
Case AbsorbCase(Random& random, const Latents& latents, int64_t rows);
Case ExpandCase(Random& random, const Latents& latents, int64_t rows);

Case LatentWriteCase(Random& random, const Latents& latents, const std::vector<Sequence>& batch);
Case LatentAttentionCase(Random& random, const Latents& latents,
                         const std::vector<Sequence>& batch);

}  // namespace moe::probe
