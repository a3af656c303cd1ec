// Faults planted in sound plans.

#include <algorithm>
#include <chrono>

#include "ops/cpu/cpu_device.h"
#include "scheduler/checker.h"
#include "tests/simulation/poisoner.h"
#include "tests/simulation/random_job.h"
#include "tests/simulation/simulate.h"
#include "tests/support/status.h"

namespace moe::simulation {
namespace {

using test::Job;
using test::Must;

// The first jobs that have 2 or 3 ranks, each with tokens. They overlap, since the waits of a
// serial plan are not all needed.
std::vector<Job> BusyJobs(size_t count) {
  std::vector<Job> jobs;
  for (uint64_t seed = 0; jobs.size() < count; ++seed) {
    Job job = RandomJob(seed);
    job.overlap.enabled = true;
    job.overlap.chunks = std::max(job.overlap.chunks, 1);
    if (job.ranks() < 2 || job.ranks() > 3 || std::ranges::min(job.tokens) == 0) continue;
    jobs.push_back(std::move(job));
  }
  return jobs;
}

using Planted = std::function<void(Plan)>;

void RemoveEachWait(const Plan& plan, const Planted& planted) {
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    if (plan.steps[index].kind != Step::Kind::kWait) continue;
    Plan broken = plan;
    broken.steps.erase(broken.steps.begin() + index);
    planted(std::move(broken));
  }
}

// A temporary of floats with room for `bytes`, written before step `index` and read after it.
const Operand* AliveAcross(const Plan& plan, size_t index, int64_t bytes) {
  for (size_t writer = index; writer-- > 0;) {
    for (const Operand& result : plan.steps[writer].outputs) {
      const auto reads = [&](const Step& step) {
        return std::ranges::count(step.inputs, result.value, &Operand::value) > 0;
      };
      if (result.region.slot == kArena && IsFloat(result.type.dtype) &&
          result.region.bytes >= bytes &&
          std::any_of(plan.steps.begin() + index + 1, plan.steps.end(), reads)) {
        return &result;
      }
    }
  }
  return nullptr;
}

// A slice of a larger temporary, which would not fit where the slice does.
bool IsPart(const Plan& plan, const Operand& result) {
  return std::ranges::any_of(plan.steps, [&](const Step& step) {
    return std::ranges::any_of(step.inputs, [&](const Operand& read) {
      return read.value == result.value && read.region.bytes > result.region.bytes;
    });
  });
}

void MoveEachResultOntoALiveBuffer(const Plan& plan, const Planted& planted) {
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    for (const Operand& result : plan.steps[index].outputs) {
      if (result.region.slot != kArena || !IsFloat(result.type.dtype) || IsPart(plan, result))
        continue;
      const Operand* victim = AliveAcross(plan, index, result.region.bytes);
      if (victim == nullptr) continue;
      Plan broken = plan;
      const int64_t distance = victim->region.offset - result.region.offset;
      for (Step& step : broken.steps) {
        ForEachTemporary(step, [&](Operand& operand) {
          if (operand.value == result.value) operand.region.offset += distance;
        });
      }
      planted(std::move(broken));
    }
  }
}

// Swaps each collective with the next.
void SwapEachCollective(const Plan& plan, const Planted& planted) {
  std::optional<size_t> previous;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    if (plan.steps[index].kind != Step::Kind::kCollective) continue;
    if (previous) {
      Plan broken = plan;
      std::swap(broken.steps[*previous], broken.steps[index]);
      planted(std::move(broken));
    }
    previous = index;
  }
}

class Faults : public testing::Test {
 protected:
  // Every fault must be refused by the checker. The simulation can see only those that change the
  // result in an order that it happens to take; returns their share.
  double ShareNoticed(void (*plant)(const Plan&, const Planted&)) {
    constexpr int kOrders = 4;
    int faults = 0, noticed = 0;
    for (const Job& job : BusyJobs(8)) {
      const std::vector<Plan> sound = job.Plans(*cpu_);
      const Outcome serial = Must(Simulate(job, sound, *cpu_, std::nullopt));
      std::vector<Plan> plans = sound;
      plant(sound[1], [&](Plan broken) {
        EXPECT_ERROR(CheckPlan(broken), "the plan is unsound");
        plans[1] = std::move(broken);
        ++faults;
        for (int order = 0; order < kOrders; ++order) {
          const StatusOr<Outcome> outcome = Simulate(job, plans, *cpu_, faults * kOrders + order);
          if (outcome.ok() && outcome->SameBits(serial)) continue;
          ++noticed;
          break;
        }
      });
    }
    EXPECT_GE(faults, 100);
    RecordProperty("faults", faults);
    RecordProperty("noticed", noticed);
    return 1.0 * noticed / faults;
  }

  std::shared_ptr<Device> cpu_ = Must(cpu::OpenDevice(1));
};

TEST_F(Faults, ARemovedWaitIsCaught) { EXPECT_GT(ShareNoticed(RemoveEachWait), 0.5); }

TEST_F(Faults, OverlappingLiveBuffersAreCaught) {
  EXPECT_GT(ShareNoticed(MoveEachResultOntoALiveBuffer), 0.5);
}

TEST_F(Faults, SwappedCollectivesChangeTheHash) {
  int faults = 0;
  for (const Job& job : BusyJobs(8)) {
    const std::vector<Plan> plans = job.Plans(*cpu_);
    SwapEachCollective(plans[1], [&](const Plan& broken) {
      EXPECT_NE(broken.CollectiveHash(), plans[0].CollectiveHash());
      ++faults;
    });
  }
  EXPECT_GE(faults, 50);
}

TEST_F(Faults, SwappedCollectivesEndInAnErrorOnEveryRank) {
  for (const Job& job : BusyJobs(4)) {
    std::vector<Plan> plans = job.Plans(*cpu_);
    std::vector<Step>& steps = plans[1].steps;
    const auto first = std::ranges::find(steps, Step::Kind::kCollective, &Step::kind);
    const auto second = std::find_if(first, steps.end(), [&](const Step& step) {
      return step.kind == Step::Kind::kCollective && step.op != first->op;
    });
    ASSERT_NE(second, steps.end());
    std::iter_swap(first, second);

    for (uint64_t seed = 0; seed < 5; ++seed) EXPECT_FALSE(Simulate(job, plans, *cpu_, seed).ok());
    for (const auto& result : test::RunOnThreads(job, plans, cpu_)) {
      EXPECT_ERROR(result, std::string(first->name));
    }
  }
}

// A rank that fails after its last transfer cannot hold up its peers' run, so they learn of it in
// their next: RunOnThreads makes two.
TEST_F(Faults, AFailureAtAnyStepReachesEveryRank) {
  std::vector<Job> jobs = BusyJobs(8);
  EXPECT_TRUE(
      std::ranges::any_of(jobs, [](const Job& job) { return job.tensors.contains("grad.y"); }));
  int failures = 0;
  for (const Job& job : jobs) {
    const std::vector<Plan> sound = job.Plans(*cpu_);
    for (size_t index = 0; index < sound[0].steps.size(); ++index) {
      if (!sound[0].steps[index].works()) continue;
      std::vector<Plan> plans = sound;
      const int failing = failures++ % job.ranks();
      Step& step = plans[failing].steps[index];
      SCOPED_TRACE(Cat("step ", index, " (", step.name, ") of rank ", failing));
      step.kernel.launch = [](Stream&, const Call&) { return Unavailable("a planted failure"); };

      const auto start = std::chrono::steady_clock::now();
      const auto results = test::RunOnThreads(job, plans, cpu_);
      ASSERT_LT(std::chrono::steady_clock::now() - start, test::kJobDeadline);
      for (const auto& result : results) EXPECT_ERROR(result, "a planted failure");
    }
  }
  RecordProperty("failures", failures);
}

}  // namespace
}  // namespace moe::simulation
