#pragma once

// What `train` keeps in a checkpoint's note, in order to go on from it.

#include <cstdint>
#include <optional>
#include <string>

#include "cli/data/row_stream.h"
#include "cli/train/settings.h"
#include "engine/engine.h"

namespace moe::cli {

struct SavedRun {
  // None for a note that another program wrote.
  static std::optional<SavedRun> Parse(const std::string& note);
  std::string ToNote() const;

  TrainSettings settings;
  std::string data_name;  // Without its folder.
  uint64_t data_fingerprint = 0;
  DataPlace place;
};

struct TrainingState {
  int64_t steps;
  std::string note;
};
// None unless the checkpoint can be resumed. It reads no weight.
std::optional<TrainingState> TrainingStateOf(const Checkpoint& checkpoint);

// `asked`, with the saved value of each setting that it was not given.
TrainSettings WithSaved(TrainSettings asked, const TrainSettings& saved);
// Likewise, from a checkpoint that has only its optimiser.
TrainSettings WithSaved(const TrainSettings& asked, const Optimiser& saved);

}  // namespace moe::cli
