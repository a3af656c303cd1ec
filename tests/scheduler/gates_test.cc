// What the planner makes of a link over peer memory, with a product that claims it can follow.

#include "graph/layers/feed_forward.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "ops/cpu/cpu_device.h"
#include "scheduler/checker.h"
#include "scheduler/planner.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;

class Gates : public ::testing::Test {
 protected:
  Gates() {
    for (const char* op :
         {"grouped_swiglu", "keeping_swiglu", "grouped_swiglu_grad", "grouped_weight_grad"}) {
      table_.Add({.op = op,
                  .name = "follower",
                  .needs = {.types = {DType::kBF16}},
                  .prepare = [](const Problem&) { return Kernel{}; },
                  .can_follow = true});
    }
    table_.Inherit(device_->kernels());
  }

  // Of DeepSeek-V3's layer.
  Plan PlanOf(int64_t tokens, const KernelTable& table) const {
    Graph graph = Must(BuildMoeLayer(7168, {.experts = 256, .top_k = 8, .width = 2048}));
    if (trains_) Must(Differentiate(graph));
    Must(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
    Sizes bucket;
    bucket[Symbol::kTokens] = tokens;
    return Must(MakePlan(graph, bucket, Selector(table), options_));
  }
  Plan PlanOf(int64_t tokens) const { return PlanOf(tokens, table_); }

  static Step& Find(Plan& plan, std::string_view name) {
    return *std::ranges::find(plan.steps, name, &Step::name);
  }

  std::unique_ptr<Device> device_ = Must(cpu::OpenDevice(1));
  KernelTable table_;
  bool trains_ = false;
  PlanOptions options_{.ranks = 8, .speeds = kGpuSpeeds, .link = {150e9, 1e-5, 8, true}};
};

TEST_F(Gates, OnlyTheRowsInUseAreExpectedToTravel) {
  Plan plan = PlanOf(64);
  // 1 - C(224, 8) / C(256, 8) of the tokens go to each of seven ranks.
  for (const char* name : {"ep_dispatch", "ep_combine"})
    EXPECT_NEAR(Find(plan, name).cost.sent_bytes / (7.0 * 64 * 7168 * 2), 0.66183, 1e-4) << name;
}

TEST_F(Gates, FewRowsAnExpertFollowAndReturnInSlices) {
  Plan plan = PlanOf(4096);
  ASSERT_TRUE(plan.follows);
  EXPECT_EQ(plan.chunks, 1);
  EXPECT_GT(plan.slices, 1);
  EXPECT_EQ(std::ranges::count(plan.steps, "ep_combine", &Step::name), plan.slices);
  const Step& dispatch = Find(plan, "ep_dispatch");
  const Step& product = Find(plan, "grouped_swiglu");
  EXPECT_EQ(product.gate.value, dispatch.gate.value);
  EXPECT_EQ(std::ranges::count(plan.steps, "scatter_rows", &Step::name), 0);
  EXPECT_EQ(product.spare_multiprocessors, 8);
  EXPECT_LT(product.predicted_start, dispatch.predicted_start + dispatch.predicted_seconds / 2);
  EXPECT_FALSE(PlanOf(16).follows);
}

TEST_F(Gates, OnlyTheLastChunkReturnsInSlices) {
  options_.overlap = {.chunks = 2, .slices = 4};
  std::vector<int> chunks;
  for (const Step& step : PlanOf(4096).steps) {
    if (step.name == "ep_combine") chunks.push_back(step.chunk);
  }
  EXPECT_THAT(chunks, ::testing::ElementsAre(0, 1, 1, 1, 1));
}

TEST_F(Gates, ADispatchCarriesTheNextChunksRouting) {
  options_.overlap = {.chunks = 2};
  std::vector<std::string_view> transfers;
  for (const Step& step : PlanOf(1024).steps) {
    if (step.kind == Step::Kind::kCollective && step.name != "shut_gate")
      transfers.push_back(step.op->name);
  }
  EXPECT_THAT(transfers, ::testing::ElementsAre("ep_prepare", "carrying_dispatch", "gated_dispatch",
                                                "ep_combine", "ep_combine"));
}

TEST_F(Gates, BackwardFollowsTheGradientsAndDoesNotWaitForTheTokensSentAgain) {
  trains_ = true;
  Plan plan = PlanOf(4096);
  ASSERT_TRUE(plan.resends);
  // Backward can be run twice, so it shuts its own gates.
  plan.steps.erase(plan.steps.begin(), plan.steps.end() - plan.backward_steps);
  EXPECT_EQ(std::ranges::count(plan.steps, "shut_gate", &Step::name), 2);

  const Step& gradients = Find(plan, "ep_combine_grad");
  const Step& product = Find(plan, "grouped_swiglu_grad");
  EXPECT_EQ(product.gate.value, gradients.gate.value);
  EXPECT_LT(product.predicted_start, gradients.predicted_start + gradients.predicted_seconds / 2);
  const Step& tokens = Find(plan, "ep_dispatch");
  EXPECT_EQ(Find(plan, "keeping_swiglu").gate.value, tokens.gate.value);
  EXPECT_GT(tokens.predicted_start, product.predicted_start);
}

TEST_F(Gates, NothingFollowsWithoutTheLinkTheKernelOrLeave) {
  options_.overlap.chunks = 2;
  EXPECT_TRUE(PlanOf(4096).follows);
  EXPECT_FALSE(PlanOf(4096, device_->kernels()).follows);
  options_.overlap.follow = false;
  EXPECT_FALSE(PlanOf(4096).follows);
  options_.overlap.follow = true;
  options_.link.peer_memory = false;
  EXPECT_FALSE(PlanOf(4096).follows);
}

TEST_F(Gates, TheCheckerRefusesAReaderThatNoGateHolds) {
  const Plan sound = PlanOf(4096);
  const auto without_gate = [&](std::string_view name) {
    Plan plan = sound;
    Find(plan, name).gate = {};
    return CheckPlan(plan);
  };
  EXPECT_ERROR(without_gate("grouped_swiglu"), "races with");
  EXPECT_ERROR(without_gate("ep_dispatch"), "a gate that nothing raises");

  Plan left_open = sound;
  std::erase_if(left_open.steps, [](const Step& step) { return step.name == "shut_gate"; });
  EXPECT_ERROR(CheckPlan(left_open), "does not find value");
}

}  // namespace
}  // namespace moe
