#pragma once

#include "ops/defs/paging.h"
#include "ops/device/call.h"

namespace moe::cuda {

// `positions` is the index of the operands (positions, table_starts, page_table, cache). The three
// tables are complete before any kernel of the step starts, so they may be read at any time: they
// are inputs, or LocateRows wrote them ahead of LiveCounts, which overlaps with no kernel.
inline PagedLayout LayoutOf(const Call& call, int positions) {
  const Tensor* operands = &call.inputs[positions];
  return {operands[0].as<int32_t>(), operands[1].as<int32_t>(), operands[2].as<int32_t>(),
          static_cast<int>(operands[3].dims[2]), static_cast<int>(operands[3].dims[4])};
}

}  // namespace moe::cuda
