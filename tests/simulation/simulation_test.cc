// The simulated device itself.

#include <algorithm>
#include <set>

#include "ops/cpu/cpu_device.h"
#include "tests/simulation/device.h"
#include "tests/simulation/poisoner.h"
#include "tests/simulation/random_job.h"
#include "tests/simulation/ranks.h"
#include "tests/simulation/simulate.h"
#include "tests/support/status.h"

namespace moe::simulation {
namespace {

using test::Must;
using testing::ElementsAre;

class SimulatedDevice : public testing::Test {
 protected:
  std::unique_ptr<Device> cpu_ = Must(cpu::OpenDevice(1));
};

TEST_F(SimulatedDevice, OrdersStreamsOnlyByTheirEvents) {
  const auto seen = [&](bool waits) {
    std::set<int> values;
    for (uint64_t seed = 0; seed < 40; ++seed) {
      Simulation simulation(1, seed);
      const auto device = CreateDevice(simulation, 0, *cpu_);
      const auto writer = Must(device->CreateStream(Priority::kHigh));
      const auto reader = Must(device->CreateStream(Priority::kNormal));
      const auto written = Must(device->CreateEvent());
      uint8_t shared = 0, read = 0;
      Must(writer->Fill(&shared, 7, 1));
      Must(writer->Record(*written));
      if (waits) Must(reader->Wait(*written));
      Must(reader->Copy(&read, &shared, 1));
      EXPECT_EQ(shared, 0) << "a stream only queues";
      Must(reader->Synchronize());
      values.insert(read);
    }
    return values;
  };
  EXPECT_THAT(seen(true), ElementsAre(7));
  EXPECT_THAT(seen(false), ElementsAre(0, 7));
}

TEST_F(SimulatedDevice, DirtiesResultsAndWorkspacesBeforeALaunch) {
  Simulation simulation(1, 0);
  SimulatedStream stream(simulation, 0);
  int32_t result = 0, workspace = 0;
  const Kernel idle{[](Stream&, const Call&) { return OkStatus(); }, sizeof(workspace)};
  ASSERT_OK(stream.Launch(
      idle, {.outputs = {Tensor{&result, DType::kI32, {1}}}, .workspace = &workspace}));
  ASSERT_OK(stream.Synchronize());
  EXPECT_EQ(result, -1);
  EXPECT_EQ(workspace, -1);
}

TEST_F(SimulatedDevice, PoisonsATemporaryAfterItsLastReader) {
  const test::Job job = RandomJob(0);
  ASSERT_EQ(job.ranks(), 1);
  const Plan plan = job.Plans(*cpu_)[0];
  Region last;
  for (const Step& step : plan.steps) {
    ForEachTemporary(step, [&](const Operand& operand) { last = operand.region; });
  }
  const auto clean_bytes = [&](bool poison) {
    Simulation simulation(1, 0);
    const auto device = CreateDevice(simulation, 0, *cpu_);
    const auto ranks = CreateRanks(simulation);
    test::RankRun run(job, plan, *device, *ranks[0]);
    Poisoner poisoner(plan, run.arena());
    Must(run.Queue(poison ? &poisoner : nullptr));
    Must(run.Await());
    const std::span bytes(run.arena() + last.offset, last.bytes);
    return last.bytes - std::ranges::count(bytes, std::byte{kDirt});
  };
  EXPECT_GT(clean_bytes(false), 0);
  EXPECT_EQ(clean_bytes(true), 0);
}

TEST_F(SimulatedDevice, ReportsADeadlock) {
  Simulation simulation(2, 0);
  SimulatedStream stream(simulation, 1);
  const auto ranks = CreateRanks(simulation);
  ASSERT_OK(ranks[1]->Exchange(stream, {.op = "ep_dispatch"}));
  EXPECT_ERROR(ranks[1]->Await(stream), "deadlock; rank 1 is at ep_dispatch");
}

TEST_F(SimulatedDevice, TakesItsOrderFromTheSeedAlone) {
  const test::Job job = RandomJob(2);
  const std::vector<Plan> plans = job.Plans(*cpu_);
  std::set<std::vector<int>> orders;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const std::vector<int> order = Must(Simulate(job, plans, *cpu_, seed)).order;
    EXPECT_TRUE(order == Must(Simulate(job, plans, *cpu_, seed)).order) << "seed " << seed;
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 10);
}

}  // namespace
}  // namespace moe::simulation
