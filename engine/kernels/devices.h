#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/device/device.h"

namespace moe {

// `name` is auto, or a kind with or without a number: cpu, cuda, cuda:1. Where it has no number,
// the ranks of a machine take its GPUs in turn, and share them if there are fewer.
StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name, int threads = 0,
                                             int local_rank = 0);

// The name by which OpenDevice gives this one again.
std::string NameOf(const Device& device);

// The CPU, each GPU and each registered back end. "cuda" stands for the GPUs where there is none,
// so that opening it says why.
std::vector<std::string> DeviceNames();

}  // namespace moe
