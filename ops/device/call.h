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
};

}  // namespace moe
