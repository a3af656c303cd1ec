#pragma once

// What the tools have to say, as JSON. engine/experimental/c_api.h lists the keys.

#include <string>

#include "engine/target.h"
#include "engine/tools/ceilings.h"
#include "engine/tools/layer_bench.h"
#include "engine/tools/overlap_bench.h"
#include "serialization/checkpoint.h"

namespace moe::tools {

// It reads no weight.
StatusOr<std::string> DescribeAsJson(const Checkpoint& checkpoint, const Target& target);

std::string ToJson(const Target& target, const Ceilings& ceilings);
std::string ToJson(const LayerTiming& timing);
// An empty `trace` is left out.
std::string ToJson(const Target& target, double link_bytes_per_second, const OverlapTiming& timing,
                   const std::string& trace);

}  // namespace moe::tools
