#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "ops/device/communicator.h"

namespace moe {

// The ranks of one process, each for a thread of its own. They meet on the host and copy between
// each other's buffers, so they work on any device and need no set-up. The speeds that `link` sets
// replace the usual ones.
StatusOr<std::vector<std::shared_ptr<Communicator>>> CreateThreadRanks(
    int ranks, std::chrono::milliseconds deadline, const Link& link = {});

}  // namespace moe
