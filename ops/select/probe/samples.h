#pragma once

#include <string_view>
#include <vector>

#include "ops/select/probe/case.h"

namespace moe::probe {

// The small fixed problems on which the variants of `op` prove themselves. They are the same in
// every process. With `tiled`, some are large enough to cross a GPU's tiles.
std::vector<Case> SamplesOf(std::string_view op, bool tiled);

}  // namespace moe::probe
