// What the plans of real shapes keep. Nothing is allocated.

#include "graph/layers/decoder.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/precision.h"
#include "serialization/hub/random_checkpoint.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

const MoeConfig kQwen3Experts = {.experts = 128, .top_k = 8, .width = 768};

Target Imagined(int ranks, Keeping keeping = Keeping::kCheaper) {
  Target target = Must(Target::Open({.device = "cpu", .threads = 1}));
  target.planning.speeds = kGpuSpeeds;
  target.planning.keeping = keeping;
  return target.Imagine(ranks, {.bytes_per_second = 1.5e11, .latency_seconds = 2e-5});
}

// qwen3-30b, but for its depth.
TrainingProgram Qwen3(int layers, const Target& target, bool recompute = false) {
  const DecoderLayerConfig layer = {{.heads = 32, .kv_heads = 4, .head_size = 128}, kQwen3Experts};
  const Graph graph = Must(BuildDecoder({151936, 2048, std::vector(layers, layer)}));
  Checkpoint model = Must(RandomWeights(graph, 0));
  model.metadata["context_length"] = int64_t{4096};
  return Must(TrainingProgram::Make(model, target, {.max_tokens = 4096, .recompute = recompute}));
}

Plan StepPlan(int layers, const Target& target, bool recompute = false) {
  const TrainingProgram program = Qwen3(layers, target, recompute);
  return Must(target.MakePlan(Must(program.StepGraph(/*add=*/false)), program.bucket));
}

TEST(TrainingMemory, ARankOfEightKeepsAtMostTwiceWhatOneAloneWould) {
  Graph layer = Must(BuildMoeLayer(2048, kQwen3Experts));
  Must(Differentiate(layer));
  Must(SetPrecision(layer, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  Sizes bucket;
  bucket[Symbol::kTokens] = 16384;
  const int64_t alone = Must(Imagined(1).MakePlan(layer, bucket)).saved_bytes;
  EXPECT_THAT(alone >> 20, testing::AllOf(testing::Ge(384), testing::Le(420)));
  for (const Keeping keeping : {Keeping::kTokens, Keeping::kProducts}) {
    EXPECT_LE(Must(Imagined(8, keeping).MakePlan(layer, bucket)).saved_bytes, 2 * alone);
    EXPECT_LE(StepPlan(2, Imagined(8, keeping)).saved_bytes,
              2 * StepPlan(2, Imagined(1)).saved_bytes);
  }
}

// Weight gradients that were put off too long would keep their operands, sized for the worst.
TEST(TrainingMemory, TheArenaGrowsWithDepthOnlyByWhatIsKept) {
  const Plan shallow = StepPlan(4, Imagined(8));
  const Plan deep = StepPlan(12, Imagined(8));
  EXPECT_LE(deep.arena_bytes - shallow.arena_bytes, 1.5 * (deep.saved_bytes - shallow.saved_bytes));
}

TEST(TrainingMemory, RecomputationKeepsLittleButTheResidualStream) {
  constexpr int64_t kStreamBytes = int64_t{4096} * 2048 * 2;
  for (const int ranks : {1, 8}) {
    const Target target = Imagined(ranks);
    const int64_t layer =
        StepPlan(3, target, true).saved_bytes - StepPlan(2, target, true).saved_bytes;
    EXPECT_THAT(layer,
                testing::AllOf(testing::Ge(2 * kStreamBytes), testing::Le(2.4 * kStreamBytes)));
  }
}

TEST(TrainingMemory, NoFp8CopyIsKeptForBackward) {
  for (const Target& target : {Imagined(1), Imagined(8, Keeping::kProducts)}) {
    const TrainingProgram program = Qwen3(2, target);
    Graph step = Must(program.StepGraph(/*add=*/false));
    const int64_t plain = Must(target.MakePlan(step, program.bucket)).saved_bytes;
    Must(MarkFp8Training(step, Fp8Recipe::kDelayed));
    EXPECT_NEAR(Must(target.MakePlan(step, program.bucket)).saved_bytes, plain, 0.01 * plain);
  }
}

TEST(TrainingMemory, EachRankHasAnEighthOfTheOptimisersState) {
  const auto elements = [](int ranks) {
    const ParameterLayout layout = Qwen3(2, Imagined(ranks)).layout;
    double count = 0;
    for (int group = 0; group < layout.groups().size(); ++group)
      count += layout.ShareType(group).dims.Count();
    return count;
  };
  EXPECT_NEAR(elements(8) / elements(1), 1.0 / 8, 1e-4);
}

TEST(TrainingMemory, BucketsLeaveWhileBackwardGoesOn) {
  const Plan plan = StepPlan(4, Imagined(8));
  const auto first = std::ranges::find(plan.steps, "reduce_scatter", &Step::name);
  ASSERT_NE(first, plan.steps.end());
  EXPECT_EQ(first->stream, StreamKind::kCollective);
  EXPECT_EQ(std::ranges::count(first, plan.steps.end(), "attention_grad", &Step::name), 4);
  EXPECT_LE(std::ranges::count(plan.steps, "reduce_scatter", &Step::name), 12);
}

}  // namespace
}  // namespace moe::test
