#pragma once

#include "cli/commands.h"
#include "engine/engine.h"

namespace moe::cli {

// Throws unless the disk has room for the saves that are still to come.
void CheckDiskRoom(const TrainOptions& options, const TrainSettings& settings,
                   const Checkpoint& checkpoint, const Trainer& trainer);

}  // namespace moe::cli
