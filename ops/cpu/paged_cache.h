#pragma once

#include "ops/defs/paging.h"
#include "ops/device/kernel.h"

namespace moe::cpu {

// `positions` is the index of the operands (positions, table_starts, page_table, cache).
inline PagedLayout PagedLayoutOf(const Call& call, int positions) {
  const Dims& cache = call.inputs[positions + 3].dims;
  return {.positions = call.inputs[positions].as<const int32_t>(),
          .table_starts = call.inputs[positions + 1].as<const int32_t>(),
          .page_table = call.inputs[positions + 2].as<const int32_t>(),
          .heads = static_cast<int>(cache[2]),
          .head_size = static_cast<int>(cache[4])};
}

}  // namespace moe::cpu
