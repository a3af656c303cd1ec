#pragma once

#include "tests/ops/ranks/rounds.h"

namespace moe::test {

// Runs each product that a team shares, unfused and, where it can be, fused. An error is thrown.
void MultiplyAsTeam(Rank& rank);

}  // namespace moe::test
