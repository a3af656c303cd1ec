#pragma once

#include <array>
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
  ValueId value = kAbsent;  // That owns the buffer.
  TensorType type;
  Region region;  // At the bucket's sizes.
  bool written = false;
  int chunk = 0;  // It starts this many times its own size into that buffer.
};

struct Step {
  enum class Kind { kLaunch, kCollective, kRecord, kWait };

  Kind kind = Kind::kLaunch;
  StreamKind stream = StreamKind::kCompute;
  int event = 0;  // Of a record or a wait.

  // Of a launch or a collective.
  const OpDef* op = nullptr;
  std::string_view name;  // The op's, or the node's label.
  int chunk = 0;
  std::string_view variant;
  std::string_view tile;  // Empty unless one was timed.
  Kernel kernel;
  Cost cost;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Region workspace;
  // See Node::gate.
  Operand gate;
  int spare_multiprocessors = 0;
  // When the cost model expects it to start, and for how long to run.
  double predicted_start = 0;
  double predicted_seconds = 0;

  bool works() const { return kind == Kind::kLaunch || kind == Kind::kCollective; }
};

// All that a run does, in the order in which the host queues it. It starts and ends on the compute
// stream: the collective stream forks from it and joins it again. So do its forward and backward
// parts, which can be run apart if the arena is left alone between.
struct Plan {
  Sizes bucket;  // The largest sizes that it runs.
  std::vector<Step> steps;
  int events = 0;
  int64_t arena_bytes = 0;
  int backward_steps = 0;   // At the end of `steps`.
  int64_t saved_bytes = 0;  // Of the temporaries that the forward part leaves for them.
  bool resends = false;     // See Keeping::kProducts.
  int chunks = 1;           // That the tokens are split into.
  bool keeps_own = false;   // A rank's own experts take its tokens apart from the others'.
  bool follows = false;     // See Overlap.
  int slices = 1;
  double predicted_seconds = 0;

  // Bindings::sizes for a run in which no rank has more than sizes[kTokens] tokens.
  Sizes Bounds(Sizes sizes) const;
  // Bindings::live_counts, for a rank with the sizes `live` in a run of `bounds`.
  std::array<int32_t, kSymbolCount> LiveCounts(const Sizes& bounds, const Sizes& live) const;
  // Of its collectives, in order, with their sizes. All ranks must have the same.
  uint64_t CollectiveHash() const;
};

}  // namespace moe
