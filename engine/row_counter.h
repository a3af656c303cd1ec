#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/target.h"

namespace moe {

// Works out on the device, in a small plan of its own, how many rows of a run are in use. So a call
// on a caller's stream copies nothing from the host, and can be captured. Immutable.
class RowCounter {
 public:
  // Room for Bindings::live_counts.
  static constexpr int64_t kCountsBytes = kBufferAlignment;

  // A batch of sequences as moe_step gives it, and the tables of ServingValues that are made of it.
  struct Batch {
    const Tensor& new_tokens;
    const Tensor& lengths;

    void* positions;
    void* table_starts;
    void* sequences;
    std::byte* arena;
  };

  static StatusOr<RowCounter> Create(const Target& target, const Sizes& largest,
                                     bool batches = false);

  int64_t arena_bytes() const { return plan_.arena_bytes; }

  // Queues `counts` for a run of `bounds`, in which this rank has `tokens` rows, or with a batch at
  // most that many.
  Status Count(int64_t tokens, Sizes bounds, std::byte* counts, Stream& stream,
               const Batch* batch = nullptr) const;

 private:
  Plan plan_;
};

}  // namespace moe
