#include <random>

#include "graph/builder.h"
#include "graph/passes/precision.h"
#include "graph/passes/serving.h"
#include "ops/cpu/cpu_device.h"
#include "scheduler/checker.h"
#include "scheduler/executor.h"
#include "scheduler/planner.h"
#include "tests/graph/small_decoder.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;

constexpr int kColumns = 64;
constexpr int kRows = 3;

Sizes Tokens(int64_t tokens) {
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  return sizes;
}

// Adds, of two widths, whose operands and streams are drawn at random.
Graph RandomGraph(uint32_t seed) {
  std::mt19937 random(seed);
  GraphBuilder b;
  std::vector<ValueId> values = {b.Input("x", {DType::kF32, {1, kColumns}, Symbol::kTokens})};
  const ValueId narrow = b.Input("narrow", {DType::kF32, {1, kColumns / 2}, Symbol::kTokens});
  for (int i = 0; i < 24; ++i) {
    const auto recent = [&] {
      return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 5)];
    };
    const ValueId left = recent();
    values.push_back(b.Apply("add", {left, recent()}, {{"scale", -0.5}}));
    if (i % 5 == 0) b.Output(Cat("y", i), b.Apply("add", {b.Apply("swiglu", {recent()}), narrow}));
  }
  b.Output("y", values.back());
  Graph graph = Must(std::move(b).Finish());
  for (Node& node : graph.nodes)
    node.stream = random() % 3 == 0 ? StreamKind::kCollective : StreamKind::kCompute;
  return graph;
}

class Scheduler : public ::testing::Test {
 protected:
  Plan PlanOf(const Graph& graph, const Sizes& bucket = Tokens(kRows)) {
    return Must(MakePlan(graph, bucket, Selector(device_->kernels()), {}));
  }

  // Every input and output after two runs in a row on a dirty arena.
  std::vector<std::vector<float>> Run(const Graph& graph) {
    const Plan plan = PlanOf(graph);
    std::vector<std::vector<float>> values(graph.values.size());
    std::vector<void*> addresses;
    for (ValueId id = 0; id < values.size(); ++id) {
      values[id].resize(graph.values[id].type.Resolve(plan.bucket).Count());
      for (size_t i = 0; i < values[id].size(); ++i)
        values[id][i] = std::sin(static_cast<float>(i) + id);
      addresses.push_back(values[id].data());
    }
    const Buffer arena = Must(device_->Allocate(plan.arena_bytes, Memory::kDevice));
    Executor executor;
    Must(executor.Reserve(*device_, plan));
    const auto stream = Must(device_->CreateStream(Priority::kNormal));
    for (int run = 0; run < 2; ++run) {
      Must(stream->Fill(arena.get(), 0xFF, plan.arena_bytes));
      Must(executor.Run(plan, {addresses, arena.get(), plan.bucket}, *stream));
    }
    Must(stream->Synchronize());
    return values;
  }

  std::unique_ptr<Device> device_ = Must(cpu::OpenDevice(1));
};

TEST_F(Scheduler, TwoStreamsGiveTheBitsOfOne) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    Graph graph = RandomGraph(seed);
    const auto concurrent = Run(graph);
    for (Node& node : graph.nodes) node.stream = StreamKind::kCompute;
    ASSERT_EQ(concurrent, Run(graph)) << "seed " << seed;
  }
}

// Each wait but the fork and the join stands for a value that crosses streams.
TEST_F(Scheduler, CheckerMissesNoRemovedWait) {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const Plan plan = PlanOf(RandomGraph(seed));
    for (size_t index = 0; index + 1 < plan.steps.size(); ++index) {
      const Step& step = plan.steps[index];
      const bool fork = index == 1 && plan.steps[0].kind == Step::Kind::kRecord;
      if (step.kind != Step::Kind::kWait || fork) continue;
      Plan broken = plan;
      broken.steps.erase(broken.steps.begin() + index);
      EXPECT_ERROR(CheckPlan(broken), "the plan is unsound")
          << "seed " << seed << ", step " << index;
    }
  }
}

TEST_F(Scheduler, CheckerRefusesAStreamThatEscapesTheRun) {
  Graph graph = Must(BuildMoeLayer(8, {.experts = 4, .top_k = 2, .width = 3}));
  graph.nodes.front().stream = graph.nodes.back().stream = StreamKind::kCollective;
  const Plan plan = PlanOf(graph);
  Plan unforked = plan;
  unforked.steps.erase(unforked.steps.begin() + 1);
  EXPECT_ERROR(CheckPlan(unforked), "(linear) can start before the run does");
  Plan unjoined = plan;
  unjoined.steps.pop_back();
  EXPECT_ERROR(CheckPlan(unjoined), "(ep_combine) can outlast the run");
  Plan unrecorded = plan;
  unrecorded.steps.erase(unrecorded.steps.begin());
  EXPECT_ERROR(CheckPlan(unrecorded), "has not been recorded");
}

TEST_F(Scheduler, CheckerRefusesBadPlacement) {
  const Plan plan = PlanOf(Must(BuildMoeLayer(8, {.experts = 4, .top_k = 2, .width = 3})));
  // The mixing weights live from the router to the last step.
  const Operand& weights = plan.steps[1].outputs[1];
  Plan overlapping = plan;
  const ValueId offsets = plan.steps[2].outputs[0].value;
  for (Step& step : overlapping.steps) {
    for (auto* operands : {&step.inputs, &step.outputs}) {
      for (Operand& operand : *operands) {
        if (operand.value == offsets) operand.region.offset = weights.region.offset;
      }
    }
  }
  EXPECT_ERROR(CheckPlan(overlapping), Cat("(ep_combine) does not find value ", weights.value));
  Plan small = plan;
  small.arena_bytes = kBufferAlignment;
  EXPECT_ERROR(CheckPlan(small), "outside the arena");
}

TEST_F(Scheduler, LayersShareTheArena) {
  const auto arena_bytes = [&](int layers) {
    Graph graph = Must(BuildDecoder(test::SmallDecoder(layers)));
    Must(PrepareForServing(graph));
    return PlanOf(graph, Tokens(256)).arena_bytes;
  };
  EXPECT_LE(arena_bytes(30), arena_bytes(2) * 5 / 4);
}

TEST_F(Scheduler, PlansPastTwoToThe31) {
  Graph graph = Must(BuildMoeLayer(4096, {.experts = 8, .top_k = 8, .width = 16}));
  Must(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  const Plan plan = PlanOf(graph, Tokens(65537));
  constexpr int64_t kRowBytes = int64_t{65537} * 8 * 4096 * 2;
  EXPECT_EQ(plan.steps.back().inputs[0].region.bytes, kRowBytes);
  EXPECT_GT(plan.arena_bytes, kRowBytes);
}

TEST(BucketSizes, EndAtTheLargest) {
  EXPECT_THAT(BucketSizes(1), ::testing::ElementsAre(1));
  EXPECT_THAT(BucketSizes(8), ::testing::ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(BucketSizes(9), ::testing::ElementsAre(1, 2, 4, 8, 9));
}

}  // namespace
}  // namespace moe
