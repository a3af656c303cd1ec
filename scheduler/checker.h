#pragma once

#include "scheduler/plan.h"

namespace moe {

// Proves a plan from its steps alone, sharing no logic with the planner. It refuses one in which
//   - two accesses to the same bytes, one a write, are not ordered by streams and events,
//   - a read of the arena does not find the value that it expects there,
//   - a wait comes before its record, a region lies outside the arena, a collective is on the
//     compute stream, or
//   - a launch could start before the run's turn on the compute stream, or outlast it. This is what
//     orders consecutive runs.
Status CheckPlan(const Plan& plan);

}  // namespace moe
