#pragma once

#include <memory>

#include "ops/device/device.h"

namespace moe::cuda {

// 0 without a driver.
int CountDevices();

// NotFound when the machine has no driver or no such GPU.
StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal);

}  // namespace moe::cuda
