#pragma once

#include <cstdint>
#include <memory>

#include "cli/commands.h"
#include "cli/data/row_stream.h"
#include "cli/rank.h"
#include "cli/train/saved_run.h"
#include "engine/engine.h"

namespace moe::cli {

// One rank's trainer and data, ready for the next step.
struct Training {
  // Collective. What is cheap to check comes before the weights are loaded.
  static Training SetUp(const TrainOptions& options, const Rank& rank,
                        const Checkpoint& checkpoint);

  SavedRun run;
  std::unique_ptr<RowStream> data;
  std::unique_ptr<RowStream> eval_data;  // May be null.
  Trainer trainer;
};

}  // namespace moe::cli
