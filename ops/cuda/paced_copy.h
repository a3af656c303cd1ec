#pragma once

#include "ops/device/device.h"

namespace moe::cuda {

// Queues, on a CUDA stream, a copy of the call's first three inputs to its outputs that takes
// `seconds` and occupies that even number of `multiprocessors`.
Status QueuePacedCopy(Stream& stream, const Call& call, int multiprocessors, double seconds);

}  // namespace moe::cuda
