#pragma once

// What the tools have to say, as JSON. engine/experimental/c_api.h lists the keys.

#include <string>

#include "engine/target.h"
#include "engine/tools/ceilings.h"
#include "engine/tools/layer_bench.h"
#include "serialization/checkpoint.h"

namespace moe::tools {

// Neither reads a weight.
StatusOr<std::string> DescribeAsJson(const Checkpoint& checkpoint, const Target& target);
// A language model's step has `tokens` rows of a prompt or, with `decode`, one of each sequence.
StatusOr<std::string> PlanAsJson(const Checkpoint& checkpoint, const Target& target, int64_t tokens,
                                 bool decode);

std::string ToJson(const Target& target, const Ceilings& ceilings);
std::string ToJson(const LayerTiming& timing);

}  // namespace moe::tools
