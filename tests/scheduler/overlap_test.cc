// What the planner makes of a layer on several ranks. Planning needs no peers and no weights.

#include <algorithm>

#include "graph/passes/precision.h"
#include "graph/passes/serving.h"
#include "ops/cpu/cpu_device.h"
#include "scheduler/planner.h"
#include "tests/graph/small_decoder.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;

Graph InBf16(Graph graph) {
  Must(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  return graph;
}

Graph Layer(int64_t shared_width = 0) {
  return InBf16(Must(BuildMoeLayer(
      2048, {.experts = 128, .top_k = 8, .width = 768, .shared_width = shared_width})));
}

class Overlapping : public ::testing::Test {
 protected:
  StatusOr<Plan> TryPlan(const Graph& graph, int64_t tokens) const {
    Sizes bucket;
    bucket[Symbol::kTokens] = tokens;
    return MakePlan(graph, bucket, Selector(device_->kernels()), options_);
  }
  Plan PlanOf(const Graph& graph, int64_t tokens) const { return Must(TryPlan(graph, tokens)); }

  // Whether the model expects a step of that name to run during one of the collective `during`.
  static bool Covers(const Plan& plan, std::string_view name, std::string_view during) {
    for (const Step& work : plan.steps) {
      for (const Step& transfer : plan.steps) {
        if (work.name == name && transfer.name == during && work.spare_multiprocessors > 0 &&
            work.predicted_start < transfer.predicted_start + transfer.predicted_seconds &&
            transfer.predicted_start < work.predicted_start + work.predicted_seconds) {
          return true;
        }
      }
    }
    return false;
  }

  std::unique_ptr<Device> device_ = Must(cpu::OpenDevice(1));
  PlanOptions options_{.ranks = 8, .speeds = kGpuSpeeds, .link = {150e9, 5e-6, 8}};
};

TEST_F(Overlapping, ATokenTravelsOnceToEachRank) {
  options_.overlap.enabled = false;
  std::vector<std::string_view> names;
  for (const Step& step : PlanOf(Layer(), 4096).steps) {
    if (!step.works()) continue;
    names.push_back(step.name);
    EXPECT_EQ(step.stream == StreamKind::kCollective, step.name.starts_with("ep_")) << step.name;
    EXPECT_EQ(step.spare_multiprocessors, 0) << step.name;
    if (step.name == "ep_dispatch") {
      EXPECT_EQ(step.cost.sent_bytes, 7.0 * 4096 * 2048 * 2);
    }
  }
  EXPECT_THAT(
      names, ::testing::ElementsAre("linear", "route", "pick_ranks", "ep_prepare", "local_prepare",
                                    "scatter_rows", "ep_dispatch", "grouped_swiglu", "grouped_gemm",
                                    "local_combine", "ep_combine", "sum_rows"));
}

TEST_F(Overlapping, SplitsManyTokensAndNotFew) {
  for (const int64_t tokens : {1, 16, 128}) EXPECT_EQ(PlanOf(Layer(), tokens).chunks, 1) << tokens;
  const Plan plan = PlanOf(Layer(), 16384);
  EXPECT_GT(plan.chunks, 1);
  EXPECT_TRUE(Covers(plan, "grouped_swiglu", "ep_dispatch"));
  EXPECT_TRUE(Covers(plan, "grouped_gemm", "ep_combine") ||
              Covers(plan, "grouped_gemm", "ep_dispatch"));
  options_.overlap.enabled = false;
  EXPECT_LT(plan.predicted_seconds, 0.85 * PlanOf(Layer(), 16384).predicted_seconds);
}

TEST_F(Overlapping, SharedAndOwnExpertsCoverATransfer) {
  options_.overlap = {.chunks = 1};
  EXPECT_TRUE(Covers(PlanOf(Layer(4096), 4096), "linear", "ep_dispatch"));
  EXPECT_FALSE(Covers(PlanOf(Layer(), 4096), "grouped_swiglu", "ep_dispatch"));
  options_.overlap.keep_own = true;
  EXPECT_TRUE(Covers(PlanOf(Layer(), 4096), "grouped_swiglu", "ep_dispatch"));
}

TEST_F(Overlapping, AttentionCoversTheOtherChunksTransfer) {
  Graph graph = InBf16(Must(BuildDecoder(test::SmallDecoder(3))));
  Must(PrepareForServing(graph));
  options_.overlap = {.chunks = 2};
  const Plan plan = PlanOf(graph, 4096);
  EXPECT_TRUE(Covers(plan, "paged_attention", "ep_dispatch") ||
              Covers(plan, "paged_attention", "ep_combine"));
}

TEST_F(Overlapping, AllRanksComeToOneOrderHoweverTheExpertsLie) {
  options_.expert_ranks.assign(128, 7);
  std::fill_n(options_.expert_ranks.begin(), 5, 2);
  const uint64_t hash = PlanOf(Layer(512), 8192).CollectiveHash();
  for (options_.rank = 1; options_.rank < 8; ++options_.rank)
    EXPECT_EQ(PlanOf(Layer(512), 8192).CollectiveHash(), hash);
  EXPECT_NE(PlanOf(Layer(512), 4096).CollectiveHash(), hash);
}

TEST_F(Overlapping, AGraphThatCannotBeSplitStaysWhole) {
  options_.overlap = {.chunks = 2};
  EXPECT_EQ(PlanOf(InBf16(Must(BuildDecoder(test::SmallDecoder()))), 64).chunks, 1);
  EXPECT_EQ(PlanOf(Layer(), 24).chunks, 1);
}

TEST_F(Overlapping, RefusesWhatCannotBePlanned) {
  options_.ranks = 1024;
  EXPECT_ERROR(TryPlan(Layer(), 1 << 20), "too many for one step");
  options_.expert_ranks = {0, 1};
  EXPECT_ERROR(TryPlan(Layer(), 8), "has 2 entries, but a layer has 128 experts");
  options_.overlap.chunks = 9;
  EXPECT_ERROR(TryPlan(Layer(), 8), "chunks is 9");
}

}  // namespace
}  // namespace moe
