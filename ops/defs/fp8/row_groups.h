#pragma once

// How the rows of a quantiser fall to the experts, for host and device code alike.

#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/device/call.h"

namespace moe {

struct RowGroups {
  // For a call with the operands (x, offsets, sources). `equal_groups` counts only without offsets.
  // Weights are the rows of one expert after another.
  static RowGroups Of(const Call& call, int64_t equal_groups) {
    const auto& in = call.inputs;
    if (in[0].dims.rank() == 3) {
      return {.count = static_cast<int>(in[0].dims[0]), .rows = {in[0].dims[0] * in[0].dims[1]}};
    }
    return {.offsets = in[1].as<const int32_t>(),
            .sources = in[2].as<const int32_t>(),
            .count = static_cast<int>(in[1].present() ? in[1].dims[0] - 1 : equal_groups),
            .rows = in[in[2].present() ? 2 : 0].rows()};
  }

  // That of `count` is where the last group ends.
  MOE_HOST_DEVICE int64_t FirstRow(int group) const {
    if (offsets != nullptr) return offsets[group];
    return group == count ? rows.Live() : rows.bound / count * group;
  }
  MOE_HOST_DEVICE bool InUse(int64_t row) const {
    return row < FirstRow(count) && (offsets == nullptr || row >= offsets[0]);
  }
  // Of a row in use.
  MOE_HOST_DEVICE int GroupOf(int64_t row) const {
    if (offsets == nullptr) return static_cast<int>(row / (rows.bound / count));
    int group = 0;
    for (int end = count; end - group > 1;) {
      const int middle = (group + end) / 2;
      (offsets[middle] <= row ? group : end) = middle;
    }
    return group;
  }
  MOE_HOST_DEVICE int64_t SourceOf(int64_t row) const {
    return sources != nullptr ? sources[row] : row;
  }

  const int32_t* offsets = nullptr;
  const int32_t* sources = nullptr;
  int count = 1;
  Rows rows;
};

}  // namespace moe
