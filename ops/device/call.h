#pragma once

#include <array>
#include <cstdint>

#include "ops/base/tensor.h"

namespace moe {

inline constexpr int kMaxInputs = 12;
inline constexpr int kMaxOutputs = 4;
// Every tensor and workspace that the planner places starts at a multiple of this.
inline constexpr int64_t kBufferAlignment = 256;

class Communicator;

// Lets a kernel read the rows of a transfer while they arrive. The transfer raises `word` from 0 to
// the number of experts whose rows are all there, and to kOpen when it ends, even in failure.
struct Gate {
  static constexpr int32_t kOpen = 1 << 20;
  // A reader that runs out of patience sets this, which the transfer then reports.
  static constexpr int32_t kForced = kOpen + 1;

  int32_t* word = nullptr;  // Null: there is no gate.
  int64_t patience_nanoseconds = 0;
  int sharers = 1;  // The ranks on this GPU, whose waiting readers must all fit at once.
};

// The operands of one launch, in the order of the op's definition. Their leading extents are at
// most those of the problem that the kernel was prepared for. No output overlaps an input.
struct Call {
  std::array<Tensor, kMaxInputs> inputs;
  std::array<Tensor, kMaxOutputs> outputs;
  void* workspace = nullptr;  // Holds anything at all on entry.
  // A transfer may run meanwhile, and needs this many of a GPU's multiprocessors left to it.
  int spare_multiprocessors = 0;
  // For a collective: the rank's communicator, and the step's index in its plan.
  Communicator* communicator = nullptr;
  int step = 0;
  Gate gate;
};

}  // namespace moe
