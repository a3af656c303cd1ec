#pragma once

#include <span>
#include <string>

#include "engine/target.h"

namespace moe::tools {

// Collective. See moe_experimental_team_bench.
StatusOr<std::string> TimeTeamProductsAsJson(const TargetOptions& options, int64_t hidden,
                                             int64_t width, std::span<const int64_t> rows);

}  // namespace moe::tools
