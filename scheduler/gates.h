#pragma once

#include "scheduler/strategy.h"

namespace moe {

// Fuses the schedule's graph. With `follow`, each dispatch gets a gate where the device has a
// product that can wait at it, and those products gather their rows whatever it costs.
void FuseAndGate(Schedule& schedule, const Selector& kernels, bool follow);

// For a schedule in its final order. Shuts each gate in the last pause of the collective stream
// before its transfer, so that this holds up no transfer, and no follower waits behind another one.
void ShutGates(Schedule& schedule);

}  // namespace moe
