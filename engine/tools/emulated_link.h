#pragma once

#include <memory>

#include "ops/device/communicator.h"

namespace moe::tools {

// Rank 0 of `ranks`, alone on `device`. An exchange copies each block to this rank's own receive
// buffer, padding included, and takes the link's latency plus the time for the blocks of the
// others.
std::unique_ptr<Communicator> EmulateLink(const Device& device, int ranks, double bytes_per_second);

}  // namespace moe::tools
