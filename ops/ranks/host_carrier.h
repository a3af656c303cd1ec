#pragma once

#include <memory>

#include "ops/ranks/carrier.h"
#include "ops/ranks/peers.h"

namespace moe {

// For a device that works in host memory: the stream's own thread sends the rows in use over the
// host link. `peers` must outlive it.
std::unique_ptr<Carrier> CreateHostCarrier(Peers& peers);

}  // namespace moe
