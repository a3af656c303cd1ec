#include "graph/builder.h"
#include "graph/passes/fuse.h"
#include "graph/passes/precision.h"
#include "graph/passes/routing.h"
#include "graph/passes/serving.h"
#include "graph/validate.h"
#include "tests/graph/small_decoder.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

std::vector<std::string_view> OpsOf(const Graph& graph) {
  std::vector<std::string_view> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.push_back(node.op->name);
  return ops;
}

Graph SmallLayer() { return Must(BuildMoeLayer(8, {.experts = 4, .top_k = 2, .width = 3})); }

Graph Fused(Graph graph, const FusionFilter& filter = [](const Node&) { return true; }) {
  Fuse(graph, filter);
  Must(Validate(graph));
  return graph;
}

TEST(Precision, LeavesNormsAndLogitsInF32) {
  Graph graph = Must(BuildDecoder(test::SmallDecoder()));
  ASSERT_OK(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  ASSERT_OK(Validate(graph));
  const auto dtype = [&](std::string_view name) {
    return graph.values[graph.Find(name)].type.dtype;
  };
  EXPECT_EQ(dtype("layers.0.moe.w_in"), DType::kBF16);
  EXPECT_EQ(dtype("embedding"), DType::kBF16);
  for (const auto* name :
       {"final_norm", "layers.1.attention.qkv_bias", "rope_frequencies", "logits"}) {
    EXPECT_EQ(dtype(name), DType::kF32) << name;
  }
}

TEST(Serving, PagesAttentionAndNarrowsTheHead) {
  Graph graph = Must(BuildDecoder(test::SmallDecoder()));
  const ServingValues step = Must(PrepareForServing(graph));
  ASSERT_OK(Validate(graph));
  EXPECT_THAT(OpsOf(graph), Not(Contains("attention")));
  ASSERT_EQ(step.caches.size(), 2);
  EXPECT_EQ(Cat(graph.values[step.caches[1]].type), "f32[pages, 2, 2, 16, 16]");
  EXPECT_EQ(Cat(graph.values[step.logits].type), "f32[outputs, 101]");
  EXPECT_EQ(Cat(graph.values[step.next_tokens].type), "i32[outputs]");
}

TEST(Serving, RefusesOtherGraphs) {
  Graph graph = SmallLayer();
  EXPECT_ERROR(PrepareForServing(graph), "not a language model");
}

TEST(Fuse, TakesTheLargestFormThatIsWanted) {
  EXPECT_THAT(OpsOf(Fused(SmallLayer())), ElementsAre("linear", "routed_experts"));
  EXPECT_THAT(
      OpsOf(Fused(SmallLayer(), [](const Node& node) { return node.Is("grouped_swiglu"); })),
      ElementsAre("linear", "route", "ep_prepare", "grouped_swiglu", "grouped_gemm", "ep_combine"));
  const auto without_gather = [](const Node& node) {
    return node.Is("grouped_swiglu") && node.inputs[3] == kAbsent;
  };
  EXPECT_THAT(OpsOf(Fused(SmallLayer(), without_gather)),
              ElementsAre("linear", "route", "ep_prepare", "ep_dispatch", "grouped_swiglu",
                          "grouped_gemm", "ep_combine"));
  EXPECT_EQ(OpsOf(Fused(SmallLayer(), [](const Node&) { return false; })), OpsOf(SmallLayer()));
}

TEST(Fuse, FoldsAWholeDecoderLayer) {
  DecoderConfig config = test::SmallDecoder(1);
  config.layers[0].moe.shared_width = 0;
  Graph graph = Must(BuildDecoder(config));
  Must(PrepareForServing(graph));
  RecordRouting(graph);
  ReplayRouting(graph);
  CountNonFiniteRows(graph);
  EXPECT_THAT(OpsOf(Fused(graph)),
              ElementsAre("embedding", "rms_norm", "linear", "attention_inputs", "paged_attention",
                          "linear", "normed_linear", "routed_experts", "add_rms_norm", "take_rows",
                          "linear", "sample"));
  graph.values[graph.Find("rope_frequencies")].role = Role::kInput;
  EXPECT_THAT(OpsOf(Fused(graph)), testing::Not(testing::Contains("attention_inputs")));
}

TEST(Fuse, KeepsAValueThatSomethingElseNeeds) {
  Graph graph = SmallLayer();
  Value& pre_activation = graph.values[graph.nodes[4].outputs[0]];
  pre_activation.name = "pre_activation";
  pre_activation.role = Role::kOutput;
  EXPECT_THAT(OpsOf(Fused(graph)), ElementsAre("linear", "route", "ep_prepare", "keeping_swiglu",
                                               "grouped_gemm", "ep_combine"));
  EXPECT_EQ(OpsOf(Fused(graph, [](const Node& node) { return !node.Is("keeping_swiglu"); })),
            OpsOf(graph));
}

TEST(Fuse, DoesNotMoveAValuePastItsReader) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, 8}, Symbol::kTokens});
  const ValueId sum = b.Apply("add", {x, x});
  b.Output("early", b.Apply("swiglu", {sum}));
  b.Output("normed", b.Apply("rms_norm", {sum, b.Parameter("weight", {8})}));
  EXPECT_THAT(OpsOf(Fused(Must(std::move(b).Finish()))), ElementsAre("add", "swiglu", "rms_norm"));
}

}  // namespace
}  // namespace moe
