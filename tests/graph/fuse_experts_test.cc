// The fusions of the experts' backward pass. tests/conformance/ judges the fused ops' numbers.

#include <algorithm>

#include "graph/builder.h"
#include "graph/layers/feed_forward.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/fuse.h"
#include "graph/passes/shard.h"
#include "graph/passes/split.h"
#include "graph/validate.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;

Graph LayerWithGradients() {
  Graph graph = Must(BuildMoeLayer(8, {.experts = 4, .top_k = 2, .width = 6}));
  Must(Differentiate(graph));
  return graph;
}

std::vector<Node> NodesNamed(const Graph& graph, std::string_view op) {
  std::vector<Node> nodes = graph.nodes;
  std::erase_if(nodes, [&](const Node& node) { return !node.Is(op); });
  return nodes;
}

bool WantsEveryFusion(const Node& /*fused*/) { return true; }

TEST(FuseExperts, LeavesTheBackwardPassNoPassOverTheRows) {
  Graph graph = LayerWithGradients();
  Rewriter::Run(graph, WantsEveryFusion, FuseExperts);
  ASSERT_OK(Validate(graph));
  for (const char* op : {"ep_combine_grad", "ep_dispatch", "routed_swiglu_grad"}) {
    EXPECT_TRUE(NodesNamed(graph, op).empty()) << op;
  }
  EXPECT_EQ(NodesNamed(graph, "grouped_swiglu_grad").at(0).inputs[0], graph.Find("grad.y"));
  const std::vector<Node> of_weights = NodesNamed(graph, "grouped_weight_grad");
  ASSERT_EQ(of_weights.size(), 2);
  EXPECT_EQ(of_weights[0].inputs[0], graph.Find("grad.y"));
  EXPECT_TRUE(of_weights[0].attributes.Bool("gathers_dy"));
  EXPECT_EQ(of_weights[1].inputs[1], graph.Find("x"));
  EXPECT_FALSE(of_weights[1].attributes.Bool("gathers_dy"));
}

TEST(FuseExperts, LeavesAGatherToAllItsReadersIfOneNeedsIt) {
  Graph graph = LayerWithGradients();
  Rewriter::Run(
      graph,
      [](const Node& fused) {
        return !fused.Is("grouped_swiglu_grad") || fused.inputs[3] == kAbsent;
      },
      FuseExperts);
  ASSERT_OK(Validate(graph));
  const ValueId rows = NodesNamed(graph, "ep_combine_grad").at(0).outputs[0];
  EXPECT_EQ(NodesNamed(graph, "grouped_swiglu_grad").at(0).inputs[0], rows);
  EXPECT_EQ(NodesNamed(graph, "grouped_weight_grad").at(0).inputs[0], rows);
  EXPECT_TRUE(NodesNamed(graph, "ep_dispatch").empty());
}

TEST(FuseExperts, CarriesWeightGradientsFromChunkToChunk) {
  Graph graph = LayerWithGradients();
  ASSERT_OK(Shard(graph, {.ranks = 2}));
  ASSERT_OK(SplitExperts(graph, 3));
  Rewriter::Run(graph, WantsEveryFusion, FuseExperts);
  const std::vector<Node> of_weights = NodesNamed(graph, "grouped_weight_grad");
  ASSERT_EQ(of_weights.size(), 2 * 3);
  for (int i = 0; const Node& node : of_weights) {
    EXPECT_EQ(node.chunk, i % 3);
    EXPECT_EQ(node.occupancy, 0.5);
    EXPECT_NE(node.inputs[3], kAbsent);
    EXPECT_EQ(node.inputs[4], node.chunk == 0 ? kAbsent : of_weights[i - 1].outputs[0]);
    EXPECT_OK(graph.Infer(node).status());
    ++i;
  }
  EXPECT_EQ(of_weights[2].outputs[0], graph.Find("grad.w_out"));
  EXPECT_EQ(of_weights[5].outputs[0], graph.Find("grad.w_in"));
}

TEST(Rewriter, KnowsWhoWritesAndReadsEachValue) {
  Graph graph = LayerWithGradients();
  ASSERT_OK(Shard(graph, {.ranks = 2}));
  ASSERT_OK(SplitExperts(graph, 3));
  const size_t unfused = graph.nodes.size();
  Rewriter::Run(graph, WantsEveryFusion, [](Rewriter& rewriter) {
    FuseExperts(rewriter);
    const Uses anew(rewriter.graph());
    for (ValueId id = 0; id < anew.producer.size(); ++id) {
      EXPECT_EQ(rewriter.Producer(id), anew.producer[id]) << id;
      EXPECT_EQ(rewriter.Consumers(id), anew.consumers[id]) << id;
    }
  });
  EXPECT_LT(graph.nodes.size(), unfused);
}

TEST(FuseExperts, AWeightGradientGathersOnlyFromTheTokens) {
  Graph graph = LayerWithGradients();
  Rewriter::Run(graph, WantsEveryFusion, FuseExperts);
  Node& node = *std::ranges::find_if(
      graph.nodes, [](const Node& each) { return each.Is("grouped_weight_grad"); });
  const Dims& dy = graph.values[node.inputs[0]].type.dims;
  node.inputs[0] = graph.Add({"fixed", Role::kInput, {DType::kF32, dy}});
  EXPECT_ERROR(Validate(graph), "it gathers from");
}

}  // namespace
}  // namespace moe
