#pragma once

// Routings that the cases of several ops are built on.

#include <vector>

#include "ops/defs/routing.h"
#include "ops/select/probe/case.h"

namespace moe::probe {

// Expert ids, with what ep_prepare makes of them. Sources that are not in use are wild.
struct Routing {
  int64_t tokens, top_k, experts, rows_in_use;
  Operand ids, offsets, sources, places;

  // Distinct experts for each token. One slot in `drop_one_in` gets an id that is out of range.
  static Routing Uniform(Random& random, int64_t tokens, int64_t top_k, int64_t experts,
                         int drop_one_in = 0);
  // Expert e gets counts[e] rows, and at least one slot gets none.
  static Routing WithCounts(Random& random, const std::vector<int>& counts, int64_t top_k);
  static Routing Of(Operand ids, int64_t experts);

  // A row for each slot: random where it is in use, and NaN elsewhere.
  Operand Rows(Random& random, int64_t columns) const;
  std::string Name() const { return Cat("T", tokens, "_k", top_k, "_E", experts); }
};

Attributes AttributesOf(const RouteOptions& options);

// Logits on which rounding cannot change the choice. `bias` may be absent.
Operand ClearLogits(Random& random, int64_t tokens, int64_t experts, const Operand& bias,
                    const RouteOptions& options);

}  // namespace moe::probe
