#pragma once

#include "scheduler/strategy.h"

namespace moe {

// Fuses the schedule's graph. With `follow`, each dispatch gets a gate where the device has a
// product that can wait at it, and those products gather their rows whatever it costs.
void FuseAndGate(Schedule& schedule, const Selector& kernels, bool follow);

// For a schedule in its final order. Shuts each gate just ahead of the ep_prepare that both its
// ends wait for, while the collective stream has nothing else to do. Backward, a stage's gates are
// shut together ahead of the first one's transfer, so that no follower waits behind that transfer.
void ShutGates(Schedule& schedule);

}  // namespace moe
