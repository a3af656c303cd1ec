#pragma once

#include <memory>

#include "ops/device/communicator.h"

namespace moe::tools {

// Rank 0 of `ranks`, alone on `device`. An exchange copies each block to this rank's own receive
// buffer, and takes the link's latency plus the time for the blocks of the others. A GPU does so
// with the kernels of the peer-memory transport, which move only the rows in use, unless `padded`
// or there are more ranks than that transport joins.
StatusOr<std::unique_ptr<Communicator>> EmulateLink(const Device& device, int ranks,
                                                    double bytes_per_second, bool padded);

}  // namespace moe::tools
