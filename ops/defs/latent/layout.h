#pragma once

// The sizes and the cache of latent attention, for host and device code alike.

#include <cstdint>

#include "ops/defs/paging.h"
#include "ops/device/call.h"

namespace moe {

inline constexpr int kMaxLatentRank = 1024;

// The rows of the up projection are, for each head, `key_size` of its key and `value_size` of its
// value. A whole key, like a query, goes on with `shared_size` columns that all heads share.
struct LatentShape {
  int64_t heads;
  int64_t key_size;
  int64_t value_size;
  int64_t shared_size;

  MOE_HOST_DEVICE int64_t head_size() const { return key_size + shared_size; }
  MOE_HOST_DEVICE int64_t KeyRow(int64_t head) const { return head * (key_size + value_size); }
  MOE_HOST_DEVICE int64_t ValueRow(int64_t head) const { return KeyRow(head) + key_size; }
};

// A layer's cache is [pages, kPageTokens, columns]: for each token its latent, and then its shared
// key. The tables are those of paging.h.
struct LatentPages {
  // `positions` is the index of the operands (positions, table_starts, page_table, cache).
  static LatentPages Of(const Call& call, int positions) {
    const Tensor* in = &call.inputs[positions];
    return {in[0].as<const int32_t>(), in[1].as<const int32_t>(), in[2].as<const int32_t>(),
            in[3].dims[2]};
  }

  // The cache's row for `position`, in the sequence listed at `table_start`.
  MOE_HOST_DEVICE int64_t SlotAt(int table_start, int position) const {
    const int64_t page = page_table[table_start + position / kPageTokens];
    return page * kPageTokens + position % kPageTokens;
  }
  // That of a row of the step.
  MOE_HOST_DEVICE int64_t SlotOf(int64_t row) const {
    return SlotAt(table_starts[row], positions[row]);
  }

  const int32_t* positions;
  const int32_t* table_starts;
  const int32_t* page_table;
  int64_t columns;
};

}  // namespace moe
