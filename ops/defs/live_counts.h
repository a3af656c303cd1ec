#pragma once

// The arithmetic of live_counts, for host and device code alike.

#include <algorithm>
#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/device/call.h"

namespace moe {

struct KnownCounts {
  explicit KnownCounts(const Call& call)
      : tokens(call.inputs[0].rows()),
        capacity(call.inputs[1].rows()),
        outputs(call.inputs[2].rows()),
        pages(call.inputs[3].rows()),
        table_entries(call.inputs[4].rows()),
        totals(call.inputs[5].as<int32_t>()) {}

  MOE_HOST_DEVICE int64_t CountOf(Symbol symbol) const {
    const int64_t live = totals != nullptr ? totals[0] : tokens.Live();
    if (symbol == Symbol::kTokens) return live;
    if (symbol == Symbol::kSequences && totals != nullptr) return totals[1];
    if (symbol == Symbol::kOutputs) return outputs.Live();
    if (symbol == Symbol::kPages) return pages.Live();
    if (symbol == Symbol::kTableEntries) return table_entries.Live();
    if (symbol == Symbol::kCapacity) return capacity.Live();
    const int chunk = static_cast<int>(symbol) - static_cast<int>(Symbol::kFirstChunk);
    return chunk < 0 ? 1 : std::clamp<int64_t>(live - chunk * capacity.Live(), 0, capacity.Live());
  }

  Rows tokens;
  Rows capacity;
  Rows outputs;
  Rows pages;
  Rows table_entries;
  const int32_t* totals;
};

}  // namespace moe
