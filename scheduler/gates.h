#pragma once

#include "scheduler/strategy.h"

namespace moe {

// Fuses the schedule's graph. With `follow`, each dispatch gets a gate where the device has a
// product that can wait at it, and those products gather their rows whatever it costs.
void FuseAndGate(Schedule& schedule, const Selector& kernels, bool follow);

// For a schedule in its final order. Shuts each gate just ahead of the ep_prepare that both its
// ends wait for, while the collective stream has nothing else to do.
void ShutGates(Schedule& schedule);

}  // namespace moe
