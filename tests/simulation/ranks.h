#pragma once

#include <memory>
#include <vector>

#include "ops/device/communicator.h"
#include "tests/simulation/simulation.h"

namespace moe::simulation {

// A communicator for each rank of `simulation`, which must outlive them. They promise no more than
// the interface does: a transfer dirties its `receive` as it starts, each pair of ranks copies at a
// moment of its own, and only the rows in use arrive. Ranks whose calls differ end the simulation.
std::vector<std::shared_ptr<Communicator>> CreateRanks(Simulation& simulation);

}  // namespace moe::simulation
