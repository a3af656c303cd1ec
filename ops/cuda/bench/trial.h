#pragma once

#include <cstdint>

namespace moe::cuda {

// One call on bf16 values.
struct CollectiveTrial {
  enum Kind {
    // The all-reduces, in the order of tiles::Algorithm.
    kAuto,
    kAtomic,
    kSpinlock,
    kOneShot,
    kTwoShot,
    kRing,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kRows,
  };
  static constexpr int kRowBytes = 16;

  Kind kind = kAuto;
  int64_t bytes = 0;  // Of the whole matrix. Each rank's shard is whole rows.
  const void* in = nullptr;
  void* out = nullptr;
  // For kRows, on the device: the rows for each rank, and then room for those from each.
  int32_t* counts = nullptr;
};

}  // namespace moe::cuda
