#pragma once

#include <cstdint>
#include <string>

#include "engine/target.h"
#include "graph/passes/fp8_recipe.h"
#include "serialization/checkpoint.h"

namespace moe::tools {

struct PlanRequest {
  int64_t tokens = 1;                // Of each rank.
  bool decode = false;               // Each row is a sequence, and not part of a prompt.
  bool train = false;                // Forward and backward, as a trainer runs them.
  bool recompute = false;            // Of training.
  Fp8Recipe fp8 = Fp8Recipe::kNone;  // Likewise.
  int ranks = 1;
  int tensor_ranks = 1;
  Link link;             // A figure of 0 takes the usual one.
  bool as_h100 = false;  // Predict for an H100, whatever the target's device.
  bool summary = false;  // Leave out the steps.
};

// Rank 0's plan, as the JSON of moe_experimental_plan. It reads no weight and starts no rank.
StatusOr<std::string> PlanAsJson(const Checkpoint& checkpoint, const Target& target,
                                 const PlanRequest& request);

}  // namespace moe::tools
