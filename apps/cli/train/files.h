#pragma once

// Which model `train` starts from, and what it may write.

#include <string>

#include "cli/commands.h"
#include "engine/engine.h"

namespace moe::cli {

// With --resume, the checkpoint to go on from: the output, or MODEL until there is one.
const std::string& FileToResume(const TrainOptions& options);

// MODEL, or with --resume that checkpoint.
Checkpoint OpenStart(const TrainOptions& options);

// Throws if an output cannot be written, or if that would destroy something.
void CheckTrainOutputs(const TrainOptions& options);

}  // namespace moe::cli
