#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "ops/device/kernel.h"

namespace moe {

// A slot is memory that the caller binds at each run: the arena, or the value with that id.
using Slot = ValueId;
inline constexpr Slot kArena = -1;

struct Region {
  Slot slot = kArena;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Operand {
  ValueId value = kAbsent;
  TensorType type;
  Region region;  // At the bucket's sizes.
  bool written = false;
  bool constant = false;
};

struct Step {
  enum class Kind { kLaunch, kRecord, kWait };

  Kind kind = Kind::kLaunch;
  StreamKind stream = StreamKind::kCompute;
  int event = 0;  // Of a record or a wait.

  // Of a launch.
  const OpDef* op = nullptr;
  std::string_view variant;
  Kernel kernel;
  Cost cost;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Region workspace;
};

// All that a run does, in the order in which the host queues it. It starts and ends on the compute
// stream: the collective stream forks from it and joins it again.
struct Plan {
  Sizes bucket;  // The largest sizes that it runs.
  std::vector<Step> steps;
  int events = 0;
  int64_t arena_bytes = 0;
};

}  // namespace moe
