#pragma once

#include "cli/commands.h"
#include "engine/engine.h"

namespace moe::cli {

// Says, before the first step, where a run will not do what its options or its model suggest.
void NoteSurprises(const TrainOptions& options, const TrainSettings& settings,
                   const Checkpoint& checkpoint);

}  // namespace moe::cli
