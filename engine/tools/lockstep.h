#pragma once

#include <functional>

#include "ops/device/communicator.h"

namespace moe::tools {

// Collective. The seconds that what `queue` puts on `stream` takes, when all ranks repeat it in a
// replayed graph: the median of the slowest rank. Its kernels must have been loaded.
StatusOr<double> TimeInLockstep(Device& device, Communicator& ranks, Stream& stream,
                                const std::function<Status()>& queue);

}  // namespace moe::tools
