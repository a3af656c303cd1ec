#include "graph/builder.h"
#include "graph/text_form.h"
#include "graph/validate.h"
#include "tests/graph/small_decoder.h"
#include "tests/support/status.h"

namespace moe {
namespace {

using test::Must;
using ::testing::HasSubstr;

Graph SmallLayer() { return Must(BuildMoeLayer(8, {.experts = 4, .top_k = 2, .width = 3})); }

TEST(Builder, SpellsOutTheMoeLayer) {
  EXPECT_EQ(ToText(SmallLayer()),
            "input %x : f32[tokens, 8]\n"
            "parameter %router : f32[4, 8]\n"
            "parameter %w_in : f32[4, 6, 8]\n"
            "parameter %w_out : f32[4, 8, 3]\n"
            "output %y : f32[tokens, 8]\n"
            "%4 = linear(%x, %router) {f32_output: true} : f32[tokens, 4]\n"
            "%5, %6 = route(%4) {top_k: 2} : i32[tokens, 2], f32[tokens, 2]\n"
            "%7, %8, %9 = ep_prepare(%5) {experts: 4} : i32[5], i32[2*tokens], i32[tokens, 2]\n"
            "%10 = ep_dispatch(%x, %7, %8, %9) : f32[2*tokens, 8]\n"
            "%11 = grouped_gemm(%10, %w_in, %7) : f32[2*tokens, 6]\n"
            "%12 = swiglu(%11) : f32[2*tokens, 3]\n"
            "%13 = grouped_gemm(%12, %w_out, %7) : f32[2*tokens, 8]\n"
            "%y = ep_combine(%13, %6, %9) : f32[tokens, 8]\n");
  EXPECT_THAT(ToDot(SmallLayer()), HasSubstr("n0 -> n1 [label=\"f32[tokens, 4]\"]"));
}

TEST(Builder, KeepsTheFirstError) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, 8}, Symbol::kTokens});
  const ValueId y = b.Apply("linear", {x, b.Parameter("w", {4, 7})});
  b.Output("y", b.Apply("no_such_op", {y}));
  EXPECT_ERROR(std::move(b).Finish(), "linear: x is f32[tokens, 8] but the weight is f32[4, 7]");
}

TEST(Builder, RefusesImpossibleLayers) {
  EXPECT_ERROR(BuildMoeLayer(8, {.experts = 4, .top_k = 5, .width = 3}), "top_k is 5");
  EXPECT_ERROR(BuildMoeLayer(8, {.experts = 64, .top_k = 33, .width = 3}), "expected 1 to 32");
  EXPECT_ERROR(BuildMoeLayer(8, {.experts = 1025, .top_k = 1, .width = 3}), "limit of 1024");
  EXPECT_ERROR(BuildMoeLayer(0, {.experts = 4, .top_k = 1, .width = 3}), "extent outside");
  EXPECT_ERROR(BuildMoeLayer(1 << 20, {.experts = 1024, .top_k = 1, .width = 1 << 20}), "elements");
  EXPECT_ERROR(BuildMoeLayer(8, {.experts = 4, .top_k = 1, .width = 3, .score = "tanh"}), "'tanh'");
  EXPECT_OK(BuildMoeLayer(7, {.experts = 1024, .top_k = 32, .width = 3}));
}

TEST(Validate, NamesEachKindOfDamage) {
  const std::vector<std::pair<std::function<void(Graph&)>, std::string>> damages = {
      {[](Graph& g) { g.nodes[0].inputs[0] = 99; }, "reads value 99"},
      {[](Graph& g) { g.nodes[0].inputs[0] = kAbsent; }, "operand x is missing"},
      {[](Graph& g) { g.nodes[0].inputs.pop_back(); }, "has 2 operands"},
      {[](Graph& g) { g.nodes[0].outputs[0] = -7; }, "writes value -7"},
      {[](Graph& g) { g.nodes[0].outputs[0] = 1; }, "writes the parameter %router"},
      {[](Graph& g) { g.nodes[1].outputs.pop_back(); }, "has 1 results"},
      {[](Graph& g) { std::swap(g.nodes[0], g.nodes[1]); }, "before it is written"},
      {[](Graph& g) { g.nodes.push_back(g.nodes[0]); }, "a second time"},
      {[](Graph& g) { g.nodes.pop_back(); }, "no node writes the output %y"},
      {[](Graph& g) { g.values[11].type.dims[1] = 8; }, "declared f32[2*tokens, 8] but computed"},
      {[](Graph& g) { g.values[1].name = "x"; }, "used twice"},
      {[](Graph& g) { g.values[1].name = "a\"b\n"; }, "letters, digits"},
      {[](Graph& g) { g.values[1].type.dtype = DType::kBF16; }, "a stored graph is f32"},
      {[](Graph& g) { g.nodes[1].attributes["top_k"] = 2.0; }, "top_k is a float"},
      {[](Graph& g) { g.nodes[1].attributes["colour"] = true; }, "unknown attribute 'colour'"},
      {[](Graph& g) { g.nodes[1].attributes["scale"] = std::nan(""); }, "scale is not finite"},
      {[](Graph& g) { g.nodes[4].op = FindOp("grouped_swiglu"); }, "cannot be stored"},
      // Indices that a kernel would follow out of bounds.
      {[](Graph& g) { g.nodes[7].inputs[2] = 5; }, "places must be that result"},
      {[](Graph& g) { g.nodes[4].inputs[0] = 0; }, "expected a row for each"},
      {[](Graph& g) {
         g.nodes[4].inputs[2] = g.Add({"made_up", Role::kInput, {DType::kI32, {5}}});
       },
       "offsets must be that result"},
  };
  for (const auto& [damage, message] : damages) {
    Graph graph = SmallLayer();
    damage(graph);
    EXPECT_ERROR(ValidateLogical(graph), message);
  }
}

}  // namespace
}  // namespace moe
