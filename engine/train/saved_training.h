#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/train/optimiser.h"
#include "engine/train/shares.h"
#include "serialization/checkpoint.h"

namespace moe {

// How far a run has come, as a checkpoint's metadata holds it.
struct TrainingRecord {
  // Refuses a checkpoint that has none.
  static StatusOr<TrainingRecord> Of(const Checkpoint& checkpoint);

  OptimiserConfig optimiser;
  std::vector<std::string> frozen;
  int64_t steps = 0;
  int64_t applied = 0;  // The steps that were not skipped.
  std::string note;
};

// Of an entry of Checkpoint::state.
std::string MomentName(int moment, std::string_view parameter);

// Compares the hashes of this rank's share of a checkpoint's tensors.
Status VerifyShare(const Checkpoint& checkpoint, int rank, int ranks);

// Collective. Rank 0 writes `checkpoint`, with its trained parameters gathered from all ranks as
// the file takes them. Without a `record` they go in the compute type, and the moments are left
// out.
Status SaveTraining(Checkpoint checkpoint, const TrainingRecord* record,
                    const ParameterLayout& layout, TrainingMachine& machine,
                    const std::filesystem::path& path);

}  // namespace moe
