#pragma once

// Which model `train` starts from, and what it may write.

#include "cli/commands.h"
#include "engine/engine.h"

namespace moe::cli {

// MODEL, or with --resume the checkpoint to go on from.
Checkpoint OpenStart(const TrainOptions& options);

// Throws if an output cannot be written, or if that would destroy something.
void CheckTrainOutputs(const TrainOptions& options);

}  // namespace moe::cli
