#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "ops/base/status.h"
#include "ops/base/tensor.h"

namespace moe {

inline constexpr int kMaxInputs = 10;
inline constexpr int kMaxOutputs = 4;
// Every tensor and workspace that the planner places starts at a multiple of this.
inline constexpr int64_t kBufferAlignment = 256;

// The operands of one launch, in the order of the op's definition. Their leading extents are at
// most those of the problem that the kernel was prepared for. No output overlaps an input.
struct Call {
  std::array<Tensor, kMaxInputs> inputs;
  std::array<Tensor, kMaxOutputs> outputs;
  void* workspace = nullptr;  // Holds anything at all on entry.
};

class Stream;

// A variant of an op, prepared for one problem. Any number of streams may launch it at once.
struct Kernel {
  // On the CPU this computes, on the stream's own thread; on a GPU it queues work on the stream.
  // It allocates nothing and waits for no device.
  std::function<Status(Stream&, const Call&)> launch;
  int64_t workspace_bytes = 0;
};

}  // namespace moe
