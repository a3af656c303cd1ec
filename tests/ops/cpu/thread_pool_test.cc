#include "ops/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>

#include "tests/support/status.h"

namespace moe::cpu {
namespace {

using test::Must;

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 4}) {
    const auto pool = Must(ThreadPool::Create(threads));
    EXPECT_EQ(pool->threads(), threads);
    for (const int count : {0, 1, 2, 1000}) {
      std::vector<int> runs(count);
      pool->Run(count, [&](int64_t index, int /*lane*/) { ++runs[index]; });
      EXPECT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(ThreadPool, WakesSleepingWorkersAndGivesEachItsOwnLane) {
  const auto pool = Must(ThreadPool::Create(4));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::latch all_inside(4);
  std::vector<int> lanes(4);
  pool->Run(4, [&](int64_t index, int lane) {
    lanes[index] = lane;
    all_inside.arrive_and_wait();
  });
  EXPECT_THAT(lanes, testing::UnorderedElementsAre(0, 1, 2, 3));
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  constexpr int kThreads = 3, kCallers = 12, kRounds = 200, kTasks = 50;
  const auto pool = Must(ThreadPool::Create(kThreads));
  // Plain sums: they come out right only if no lane of a call is in two hands.
  std::vector<std::array<int64_t, kThreads>> sums(kCallers);
  {
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (auto& by_lane : sums) {
      callers.emplace_back([&] {
        for (int round = 0; round < kRounds; ++round) {
          pool->Run(kTasks, [&](int64_t index, int lane) { by_lane[lane] += index; });
        }
      });
    }
  }
  for (const auto& [a, b, c] : sums) EXPECT_EQ(a + b + c, kRounds * kTasks * (kTasks - 1) / 2);
}

TEST(ThreadPool, BringsAWorkersExceptionToTheCallerAndGoesOn) {
  const auto pool = Must(ThreadPool::Create(2));
  std::latch both_inside(2);
  const auto task = [&](int64_t /*index*/, int lane) {
    both_inside.arrive_and_wait();
    if (lane != 0) throw std::runtime_error("from a worker");
  };
  EXPECT_THROW(pool->Run(2, task), std::runtime_error);

  std::atomic<int> runs = 0;
  pool->Run(10, [&](int64_t /*index*/, int /*lane*/) { ++runs; });
  EXPECT_EQ(runs, 10);
}

}  // namespace
}  // namespace moe::cpu
