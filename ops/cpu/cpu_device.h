#pragma once

#include <memory>

#include "ops/device/device.h"

namespace moe::cpu {

// Kernels share a pool of `threads`; 0 takes one for each core that the process may use.
StatusOr<std::unique_ptr<Device>> OpenDevice(int threads);

}  // namespace moe::cpu
