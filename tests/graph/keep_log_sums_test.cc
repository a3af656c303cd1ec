#include <algorithm>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/fuse.h"
#include "graph/validate.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;

Graph LoneAttention() {
  GraphBuilder b;
  const auto rows = [&](const char* name, int64_t columns) {
    return b.Input(name, {DType::kF32, {1, columns}, Symbol::kTokens});
  };
  const ValueId positions = b.Input("positions", {DType::kI32, {1}, Symbol::kTokens});
  b.Output("y", b.Apply("attention", {rows("q", 24), rows("k", 8), rows("v", 8), positions},
                        {{"head_size", 4}}));
  return Must(std::move(b).Finish());
}

constexpr int kLogSums = 6;  // Among the operands of attention_grad.

const Node& AttentionGradientIn(const Graph& graph) {
  return *std::ranges::find(graph.nodes, FindOp("attention_grad"), &Node::op);
}

TEST(KeepLogSums, HandsThemToTheGradientFromEitherPass) {
  for (const bool recomputed : {false, true}) {
    Graph graph = LoneAttention();
    ASSERT_OK(Differentiate(graph));
    graph.nodes[0].stage = {.index = 5, .backward = recomputed};
    Rewriter::Run(
        graph, [](const Node& node) { return node.Is("keeping_attention"); }, KeepLogSums);
    ASSERT_OK(Validate(graph));

    const Node& forward = graph.nodes[0];
    ASSERT_TRUE(forward.Is("keeping_attention"));
    EXPECT_EQ(forward.stage.index, 5);
    EXPECT_EQ(forward.stage.backward, recomputed);
    EXPECT_EQ(Cat(graph.values[forward.outputs[1]].type), "f32[tokens, 6]");
    EXPECT_EQ(AttentionGradientIn(graph).inputs[kLogSums], forward.outputs[1]);
  }
}

TEST(KeepLogSums, ChangesNothingWithoutAGradientOrAKernel) {
  Graph graph = LoneAttention();
  Rewriter::Run(graph, [](const Node&) { return true; }, KeepLogSums);
  EXPECT_TRUE(graph.nodes[0].Is("attention"));

  ASSERT_OK(Differentiate(graph));
  const size_t values = graph.values.size();
  Rewriter::Run(graph, [](const Node&) { return false; }, KeepLogSums);
  EXPECT_TRUE(graph.nodes[0].Is("attention"));
  EXPECT_EQ(AttentionGradientIn(graph).inputs[kLogSums], kAbsent);
  EXPECT_EQ(graph.values.size(), values);
}

}  // namespace
}  // namespace moe
