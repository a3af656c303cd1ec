#pragma once

#include "ops/select/selector.h"

namespace moe {

// A collective as transfers on Call::communicator, with the device's own kernel for any sum between
// them. Its launch only queues, so the executor calls it on the host's thread.
StatusOr<Kernel> PrepareCollective(const Problem& problem, const Selector& kernels);

}  // namespace moe
