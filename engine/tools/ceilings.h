#pragma once

#include "engine/target.h"

namespace moe::tools {

// The most that a device was seen to do in a short burst, with its best kernels.
struct Ceilings {
  double flops_per_second = 0;  // Of one large dense product, in the target's compute type.
  double bytes_per_second = 0;  // Of one large copy, counting those read and those written.
};

StatusOr<Ceilings> MeasureCeilings(const Target& target);

}  // namespace moe::tools
