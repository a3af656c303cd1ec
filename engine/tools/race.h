#pragma once

#include <span>
#include <vector>

#include "ops/device/device.h"

namespace moe::tools {

// A rival must save this share of the default's time.
inline constexpr double kLeastSaving = 0.03;

struct RaceResult {
  std::vector<double> seconds;  // Each kernel's median.
  size_t winner = 0;            // 0 unless another is quicker by more than noise.
};

// Times `kernels`, of which the first is the default, on one call. They take turns, so that a
// drifting clock favours none. `ballast` is overwritten before each launch, to empty the caches.
StatusOr<RaceResult> Race(Device& device, Stream& stream, std::span<const Kernel> kernels,
                          const Call& call, std::span<std::byte> ballast);

}  // namespace moe::tools
