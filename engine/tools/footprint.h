#pragma once

#include <cstdint>

#include "engine/target.h"
#include "serialization/checkpoint.h"

namespace moe::tools {

struct StoredSize {
  int64_t parameters = 0;
  int64_t bytes = 0;
};
StoredSize StoredSizeOf(const Checkpoint& checkpoint);

// The device memory that a checkpoint takes on a target, in bytes.
struct Footprint {
  int64_t weights = 0;
  int64_t expert_weights = 0;  // Of those, the routed experts'.
  int64_t dense_weights = 0;   // Of those, what every step reads: no expert and no mere look-up.
  // The rest is 0 unless it is a language model, and is for a context with the default options.
  int64_t cache_per_token = 0;
  int64_t cache = 0;
  int64_t arena = 0;  // Of the longest chunk.
};
StatusOr<Footprint> FootprintOf(const Checkpoint& checkpoint, const Target& target);

}  // namespace moe::tools
