#pragma once

// Fails each allocation of a call in turn.

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/c_api.h"

namespace moe::test {

struct Trial {
  // Calls the C interface, and allocates nothing itself.
  std::function<moe_error*()> call;
  // Checks what a call that succeeded has made, frees that, and brings back the state before it.
  std::function<void()> after_success;
  // Checks that a call that failed has changed nothing.
  std::function<void()> after_failure = [] {};
};

// Memory runs out for one allocation, or from that one on. Each time the call gives
// MOE_OUT_OF_MEMORY, or copes and gives the right result. It leaks no memory, mapping or file
// descriptor, and the next call works. Of more than `usually` allocations only so many fail, chosen
// at random from a fixed seed, unless ENGINE_LARGE_TESTS is 1.
void FailEachAllocation(const Trial& trial, int64_t usually);

// At most `most` different places out of `count`.
std::vector<int64_t> SomePlaces(int64_t count, int64_t most);
bool RunsLargeTests();
inline constexpr int64_t kForGood = INT64_MAX;

}  // namespace moe::test
