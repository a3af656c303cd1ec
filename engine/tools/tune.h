#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/target.h"
#include "graph/passes/fp8_training.h"
#include "serialization/checkpoint.h"

namespace moe::tools {

// See moe_experimental_tune_options. 0 takes a default.
struct TuneRequest {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t chunk_tokens = 0;
  bool train = false;
  bool recompute = false;
  Fp8Recipe fp8 = Fp8Recipe::kNone;
};

// Runs a language model on random tokens, times the rival kernels of each problem that it meets,
// and stores those that beat the default in the target's cache. Gives the report as JSON.
StatusOr<std::string> Tune(const std::shared_ptr<const Checkpoint>& checkpoint,
                           const Target& target, const TuneRequest& request);

}  // namespace moe::tools
