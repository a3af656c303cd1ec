// Sound plans give the same bits in any order that their streams and events allow.

#include <algorithm>
#include <cmath>
#include <set>

#include "ops/cpu/cpu_device.h"
#include "tests/simulation/random_job.h"
#include "tests/simulation/simulate.h"
#include "tests/support/status.h"

namespace moe::simulation {
namespace {

using test::Job;
using test::Must;

constexpr uint64_t kJobs = 200;
constexpr uint64_t kOrdersAJob = 5;

// Dirt that reached a result would be the same bits in every order.
void ExpectFinite(const Outcome& outcome) {
  for (const test::Tensors& outputs : outcome.outputs) {
    for (const auto& [name, values] : outputs) {
      EXPECT_TRUE(std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) << name;
    }
  }
}

void NoteFeatures(const Job& job, const Plan& plan, std::set<std::string>& met) {
  met.insert({Cat(job.ranks(), " ranks"), Cat(plan.chunks, " chunks")});
  if (plan.keeps_own) met.insert(plan.chunks > 1 ? "keep_own in chunks" : "keep_own");
  if (job.ranks() > 1 && job.bound == 0) met.insert("no tokens at all");
  if (job.bound > 0 && std::ranges::min(job.tokens) == 0) met.insert("an idle rank");
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::kCollective) met.emplace(step.name);
  }
}

TEST(Interleavings, AThousandGiveTheBitsOfASerialRun) {
  const auto cpu = Must(cpu::OpenDevice(1));
  std::set<std::string> met;
  for (uint64_t index = 0; index < kJobs; ++index) {
    SCOPED_TRACE(Cat("job ", index));
    const Job job = RandomJob(index);
    const std::vector<Plan> plans = job.Plans(*cpu);
    NoteFeatures(job, plans[0], met);
    for (const Plan& plan : plans) ASSERT_EQ(plan.CollectiveHash(), plans[0].CollectiveHash());

    const StatusOr<Outcome> serial = Simulate(job, plans, *cpu, std::nullopt);
    ASSERT_OK(serial);
    ExpectFinite(*serial);
    for (uint64_t seed = index * kOrdersAJob; seed < (index + 1) * kOrdersAJob; ++seed) {
      const StatusOr<Outcome> outcome = Simulate(job, plans, *cpu, seed);
      ASSERT_OK(outcome) << "seed " << seed;
      ASSERT_TRUE(outcome->SameBits(*serial)) << "seed " << seed;
    }
  }
  EXPECT_THAT(
      met, testing::IsSupersetOf({"1 ranks", "3 ranks", "8 ranks", "1 chunks", "2 chunks",
                                  "4 chunks", "keep_own", "keep_own in chunks", "no tokens at all",
                                  "an idle rank", "ep_prepare", "ep_dispatch", "ep_combine",
                                  "ep_combine_grad", "ep_dispatch_grad", "all_reduce", "all_gather",
                                  "reduce_scatter", "all_to_all"}));
}

// A plan could be sound in every order, and compute something else.
TEST(Interleavings, OverlapLeavesTheResultsAsTheyWere) {
  const auto cpu = Must(cpu::OpenDevice(1));
  for (uint64_t index = 0; index < kJobs; ++index) {
    Job job = RandomJob(index);
    if (job.graph.activation != DType::kF32 || job.ranks() == 1 || job.ranks() > 5) continue;
    const Outcome overlapped = Must(Simulate(job, job.Plans(*cpu), *cpu, index));
    job.overlap.enabled = false;
    const Outcome plain = Must(Simulate(job, job.Plans(*cpu), *cpu, index));
    for (int rank = 0; rank < job.ranks(); ++rank) {
      for (const auto& [name, want] : plain.outputs[rank]) {
        EXPECT_LE(test::ErrorOf(overlapped.outputs[rank].at(name), want), 1e-4)
            << name << " on rank " << rank << " of job " << index;
      }
    }
  }
}

// So the simulation stands for the real thing.
TEST(Interleavings, RealThreadsGiveThoseBitsToo) {
  const std::shared_ptr<Device> cpu = Must(cpu::OpenDevice(1));
  for (uint64_t index = 0; index < 40; ++index) {
    const Job job = RandomJob(index);
    const std::vector<Plan> plans = job.Plans(*cpu);
    Outcome real;
    for (auto& outputs : test::RunOnThreads(job, plans, cpu)) {
      real.outputs.push_back(Must(std::move(outputs)));
    }
    EXPECT_TRUE(real.SameBits(Must(Simulate(job, plans, *cpu, std::nullopt)))) << "job " << index;
  }
}

}  // namespace
}  // namespace moe::simulation
