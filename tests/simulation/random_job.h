#pragma once

#include <cstdint>

#include "tests/support/job.h"

namespace moe::simulation {

// A small stack of MoE layers on 1 to 8 ranks. The seed draws its sizes, shared experts, precision,
// placement, token counts and overlap, and whether it has a backward pass or generic collectives.
test::Job RandomJob(uint64_t seed);

}  // namespace moe::simulation
