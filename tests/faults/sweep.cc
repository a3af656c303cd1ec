#include "tests/faults/sweep.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string_view>

#include "tests/faults/heap.h"

namespace moe::test {
namespace {

int OpenDescriptors() {
  constexpr int kMoreThanAnyCallOpens = 32;
  int count = 0;
  for (int fd = 0; fd < kMoreThanAnyCallOpens; ++fd) count += fcntl(fd, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

void CallAndExpectSuccess(const Trial& trial) {
  moe_error* error = trial.call();
  ASSERT_EQ(error, nullptr) << moe_error_message(error);
  trial.after_success();
}

// Returns whether the call failed.
bool CallWithRefusals(const Trial& trial, int64_t first, int64_t count) {
  RefuseAllocations(first, count);
  moe_error* error = trial.call();
  StopRefusingAllocations();
  if (error == nullptr) {
    trial.after_success();
    return false;
  }
  EXPECT_EQ(moe_error_code(error), MOE_OUT_OF_MEMORY) << moe_error_message(error);
  EXPECT_STRNE(moe_error_message(error), "");
  moe_error_free(error);
  trial.after_failure();
  return true;
}

}  // namespace

bool RunsLargeTests() {
  const char* value = std::getenv("ENGINE_LARGE_TESTS");
  return value != nullptr && std::string_view(value) == "1";
}

std::vector<int64_t> SomePlaces(int64_t count, int64_t most) {
  std::vector<int64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  if (count <= most) return all;
  // A quarter are the last ones, since a call that has come far has the most to undo.
  const int64_t last = most / 4;
  std::vector<int64_t> places(all.end() - last, all.end());
  all.resize(count - last);
  std::ranges::sample(all, std::back_inserter(places), most - last, std::mt19937_64(count));
  return places;
}

void FailEachAllocation(const Trial& trial, int64_t usually) {
  // What a process sets up once is no leak.
  ASSERT_NO_FATAL_FAILURE(CallAndExpectSuccess(trial));
  RefuseAllocations(0, 0);
  moe_error* error = trial.call();
  const int64_t allocations = StopRefusingAllocations();
  ASSERT_EQ(error, nullptr) << moe_error_message(error);
  trial.after_success();
  testing::Test::RecordProperty("allocations", static_cast<int>(allocations));

  const int descriptors = OpenDescriptors();
  int64_t failures = 0;
  for (const int64_t place : SomePlaces(allocations, RunsLargeTests() ? allocations : usually)) {
    SCOPED_TRACE(testing::Message() << "allocation " << place << " of " << allocations);
    WatchHeap();
    for (const int64_t count : {int64_t{1}, kForGood}) {
      failures += CallWithRefusals(trial, place, count) ? 1 : 0;
    }
    CallAndExpectSuccess(trial);
    const HeapCounts heap = StopWatchingHeap();
    if (testing::Test::HasFailure()) return;
    ASSERT_LE(heap.live_blocks, 0) << heap.live_bytes << " bytes have leaked";
    ASSERT_LE(heap.mapped_bytes, 0);
    ASSERT_EQ(OpenDescriptors(), descriptors);
  }
  EXPECT_EQ(failures > 0, allocations > 0);
}

}  // namespace moe::test
