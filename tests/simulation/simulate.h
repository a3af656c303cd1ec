#pragma once

#include <optional>
#include <vector>

#include "tests/support/job.h"

namespace moe::simulation {

struct Outcome {
  std::vector<test::Tensors> outputs;  // Of each rank.
  std::vector<int> order;              // See Simulation.

  bool SameBits(const Outcome& other) const;
};

// Queues each rank's plan twice in a row on a simulated device, and runs them all in the order that
// `seed` chooses; without one, serially. The plans' kernels are those of `cpu`.
StatusOr<Outcome> Simulate(const test::Job& job, const std::vector<Plan>& plans, Device& cpu,
                           std::optional<uint64_t> seed);

}  // namespace moe::simulation
