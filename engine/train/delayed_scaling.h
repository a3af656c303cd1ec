#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/train/amax_history.h"
#include "engine/train/machine.h"

namespace moe {

// The blob of a checkpoint that holds the history: f32, for each update from the oldest on, for
// each slot, for each expert by its global id.
inline constexpr char kAmaxHistoryBlob[] = "training.amax_history";

// Keeps a rank's amax history on the host, in step with a machine's kPastAmax and kSeenAmax. An
// expert's amax stays on its rank until a save.
class DelayedScaling {
 public:
  // Goes on from the newest `length` updates of the blob `saved`, which may be empty. `machine`
  // must outlive it.
  static StatusOr<DelayedScaling> Create(const AmaxSlots& slots, int64_t length,
                                         std::string_view saved, TrainingMachine& machine);

  // Before a forward pass, and after its backward pass. One that has none leaves no trace.
  Status BeginPass();
  Status EndPass();
  // After an update, and after gradients have been dropped.
  Status Advance();
  void Forget() { history_.Forget(); }

  // Collective. The blob.
  StatusOr<std::string> Gather() const;

 private:
  // Of an element of a saved update.
  struct Home {
    int rank;
    int64_t index;
  };

  DelayedScaling(int64_t width, int64_t length, TrainingMachine& machine)
      : machine_(&machine), width_(width), seen_(width), history_(width, length) {}

  Status Restore(std::string_view saved);
  Status UploadPeaks();

  TrainingMachine* machine_;
  int64_t width_;
  std::vector<Home> homes_;
  std::vector<float> seen_;
  AmaxHistory history_;
};

}  // namespace moe
