// The form of the backward pass. Its numbers are judged in tests/scheduler/gradients_test.cc.

#include "graph/passes/differentiate.h"

#include <algorithm>

#include "graph/layers/feed_forward.h"
#include "graph/passes/loss.h"
#include "graph/passes/precision.h"
#include "graph/passes/recompute.h"
#include "graph/passes/stages.h"
#include "graph/validate.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

const TensorType kRows = {DType::kF32, {1, 8}, Symbol::kTokens};

Graph Layer(int64_t shared_width = 0) {
  return Must(BuildMoeLayer(
      8,
      {.experts = 4, .top_k = 2, .width = 6, .shared_width = shared_width, .shared_gate = true}));
}

std::vector<std::string> Names(const Graph& graph, Role role) {
  std::vector<std::string> names;
  for (const ValueId id : graph.WithRole(role)) names.push_back(graph.values[id].name);
  return names;
}

std::vector<std::string_view> OpsFrom(const Graph& graph, size_t first) {
  std::vector<std::string_view> ops;
  for (const Node& node : std::span(graph.nodes).subspan(first)) ops.push_back(node.op->name);
  return ops;
}

Node& First(Graph& graph, std::string_view op) {
  return *std::ranges::find_if(graph.nodes, [&](const Node& node) { return node.Is(op); });
}

TEST(Differentiate, PutsTheWeightGradientsAfterTheReturnOfTheRows) {
  Graph graph = Layer();
  const size_t forward = graph.nodes.size();
  ASSERT_OK(Differentiate(graph));
  EXPECT_THAT(Names(graph, Role::kInput), ElementsAre("x", "grad.y"));
  EXPECT_THAT(Names(graph, Role::kOutput),
              UnorderedElementsAre("y", "grad.x", "grad.router", "grad.w_in", "grad.w_out"));
  EXPECT_THAT(OpsFrom(graph, forward),
              ElementsAre("ep_combine_grad", "grouped_input_grad", "routed_swiglu_grad",
                          "grouped_input_grad", "ep_dispatch_grad", "grouped_weight_grad",
                          "ep_dispatch", "grouped_weight_grad", "route_grad", "linear_input_grad",
                          "add", "linear_weight_grad"));
}

TEST(Differentiate, KeepsOnlyThePreActivationOfTheExpertsRows) {
  Graph graph = Layer();
  const size_t forward = graph.nodes.size();
  ASSERT_OK(Differentiate(graph));
  const Uses uses(graph);
  std::vector<ValueId> kept;
  for (const Node& node : std::span(graph.nodes).first(forward)) {
    const ValueId id = node.outputs[0];
    const TensorType& type = graph.values[id].type;
    const bool row_a_slot = IsFloat(type.dtype) && type.dims[0] == 2;
    if (row_a_slot && uses.consumers[id].back() >= forward) kept.push_back(id);
  }
  EXPECT_THAT(kept, ElementsAre(First(graph, "swiglu").inputs[0]));
}

TEST(Differentiate, GivesParametersF32GradientsInAnyPrecision) {
  Graph graph = Layer(/*shared_width=*/10);
  ASSERT_OK(Differentiate(graph));
  ASSERT_OK(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  EXPECT_OK(Validate(graph));
  const auto type_of = [&](const std::string& name) { return graph.values[graph.Find(name)].type; };
  for (const std::string& name : Names(graph, Role::kParameter)) {
    EXPECT_EQ(type_of(GradientName(name)), (TensorType{DType::kF32, type_of(name).dims})) << name;
  }
  EXPECT_EQ(type_of("grad.x"), type_of("x"));
  EXPECT_EQ(type_of("grad.y"), type_of("y"));
}

TEST(Differentiate, DoesNoWorkForWhatIsFrozen) {
  Graph graph = Layer();
  const size_t forward = graph.nodes.size();
  ASSERT_OK(Differentiate(graph, [](const Value& value) { return value.name != "w_out"; }));
  EXPECT_THAT(Names(graph, Role::kOutput), UnorderedElementsAre("y", "grad.w_out"));
  EXPECT_THAT(OpsFrom(graph, forward), ElementsAre("ep_combine_grad", "grouped_input_grad",
                                                   "routed_swiglu_grad", "grouped_weight_grad"));
}

TEST(Differentiate, GivesEachOperandOfASumAnOutputOfItsOwn) {
  GraphBuilder b;
  b.Output("y", b.Apply("add", {b.Input("a", kRows), b.Input("b", kRows)}));
  Graph graph = Must(std::move(b).Finish());
  ASSERT_OK(Differentiate(graph));
  EXPECT_THAT(Names(graph, Role::kInput), ElementsAre("a", "b", "grad.y"));
  EXPECT_THAT(Names(graph, Role::kOutput), ElementsAre("y", "grad.a", "grad.b"));
}

TEST(Differentiate, SumsTheGradientsOfF32ValuesInF32) {
  GraphBuilder b;
  const ValueId x = b.Input("x", kRows);
  const ValueId norm = b.Parameter("norm", {8});
  const ValueId gate = b.Apply("linear", {x, b.Parameter("w", {1, 8})}, {{"f32_output", true}});
  const auto block = [&](ValueId rows) {
    return b.Apply("sigmoid_gate", {b.Apply("rms_norm", {rows, norm}), gate});
  };
  b.Output("y", block(block(x)));
  Graph graph = Must(std::move(b).Finish());
  ASSERT_OK(Differentiate(graph));
  ASSERT_OK(SetPrecision(graph, DType::kBF16, [](const Value&) { return DType::kBF16; }));
  EXPECT_OK(Validate(graph));
  EXPECT_THAT(OpsFrom(graph, 0), testing::Contains("accumulate").Times(2));
  EXPECT_EQ(graph.values[graph.Find("grad.norm")].type, (TensorType{DType::kF32, {8}}));
}

TEST(Differentiate, RefusesAnOpWithoutAGradientByName) {
  Graph graph = Layer();
  Value& rows = graph.values[First(graph, "ep_dispatch").outputs[0]];
  rows.name = "rows";
  rows.role = Role::kOutput;
  const size_t forward = graph.nodes.size();
  EXPECT_ERROR(Differentiate(graph), "op ep_dispatch has no gradient");
  EXPECT_EQ(graph.nodes.size(), forward);
  EXPECT_OK(Differentiate(graph, [](const Value& value) { return value.name == "x"; }));
}

TEST(AppendLoss, TakesThePlaceOfTheLogits) {
  Graph graph = Layer();
  EXPECT_ERROR(AppendLoss(graph), "no output named logits");
  graph.values[graph.Find("y")].name = "logits";
  ASSERT_OK(AppendLoss(graph));
  EXPECT_THAT(Names(graph, Role::kInput), ElementsAre("x", "targets", "target_count"));
  EXPECT_THAT(Names(graph, Role::kOutput), ElementsAre("loss"));
}

TEST(Differentiate, RefusesWhatItWouldGetWrong) {
  Graph graph = Layer();
  First(graph, "ep_combine").inputs[0] = First(graph, "ep_dispatch").outputs[0];
  EXPECT_ERROR(Differentiate(graph), "the gradient of ep_combine: its rows must come from");
}

// Kernels follow the handle unchecked, so rows that it does not describe must not get to them.
TEST(Differentiate, ItsOpsRefuseRowsThatAreNotTheHandles) {
  Graph whole = Layer();
  ASSERT_OK(Differentiate(whole));
  const ValueId x = whole.Find("x");
  for (const char* op :
       {"grouped_input_grad", "routed_swiglu_grad", "ep_dispatch_grad", "grouped_weight_grad"}) {
    Graph graph = whole;
    Node& node = First(graph, op);
    node.inputs[0] = x;
    if (node.Is("grouped_weight_grad")) node.inputs[1] = x;
    const Status status = Validate(graph);
    EXPECT_ERROR(status, op);
    EXPECT_ERROR(status, "expected a row for each of");
  }
}

TEST(RecomputeStages, TakesAStageOfAnyLength) {
  constexpr int kLength = 20'000;
  const Attributes limit = {{"limit", 1.0}};
  GraphBuilder b;
  const ValueId x = b.Input("x", kRows);
  ValueId chain = x;
  for (int i = 0; i < kLength; ++i) chain = b.Apply("clamp", {chain}, limit);
  b.Output("y", b.Apply("clamp", {b.Apply("add", {x, chain})}, limit));
  Graph graph = Must(std::move(b).Finish());
  MarkStages(graph);
  ASSERT_OK(Differentiate(graph));
  const size_t plain = graph.nodes.size();
  RecomputeStages(graph);
  EXPECT_OK(Validate(graph));
  EXPECT_GT(graph.nodes.size() - plain, 0.99 * kLength);  // Few of its values are kept.
}

}  // namespace
}  // namespace moe
