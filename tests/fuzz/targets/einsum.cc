// An einsum's equation. One that is accepted is lowered, with both gradients.

#include "graph/einsum/lowering.h"
#include "graph/passes/differentiate.h"
#include "tests/fuzz/target.h"

namespace moe::fuzz {
namespace {

// A label's extent follows from its letter, and t stands for the tokens where it leads.
TensorType TypeOfLabels(const std::string& labels) {
  std::vector<int64_t> extents;
  for (const char label : labels) extents.push_back(1 + label % 4);
  return {DType::kF32, Dims(extents), labels[0] == 't' ? Symbol::kTokens : Symbol::kNone};
}

Status RunEinsum(std::string_view input) {
  using einsum::Contraction, einsum::Equation, einsum::Term;
  MOE_ASSIGN_OR_RETURN(const Equation e, Equation::Parse(input));
  Expect(Equation::Parse(Cat(e.a, ",", e.b, "->", e.d)).value() == e, "it reads back the same");
  MOE_ASSIGN_OR_RETURN(const Contraction contraction,
                       Contraction::Of(input, TypeOfLabels(e.a), TypeOfLabels(e.b)));

  GraphBuilder builder;
  const Term a{builder.Input("a", TypeOfLabels(e.a)), e.a};
  const Term b{builder.Input("b", TypeOfLabels(e.b)), e.b};
  builder.Output("d", einsum::Lowering(builder, contraction).Multiply(a, b, e.d));
  Graph graph = std::move(builder).Finish().value();
  Expect(Differentiate(graph).ok(), "it has gradients");
  const auto type = [&](const char* name) { return graph.values[graph.Find(name)].type; };
  Expect(type("d") == contraction.TypeOf(e.d), "the result has an axis for each label");
  Expect(type("grad.a") == type("a") && type("grad.b") == type("b"),
         "a gradient has its operand's shape");
  return OkStatus();
}

Inputs EinsumSeeds() {
  return {"EBCM,EMH->EBCH", "  ij  ,  jk  ",     "bgkecm, nmehkg -> hcgnbe",
          "ab,cd",          "   i,   i   ->   ", "tem , meh -> teh",
          "th,tm"};
}

const Registration kEinsum({
    .name = "einsum",
    .run = RunEinsum,
    .seeds = EinsumSeeds,
    .words = ", -> ... t a e Z",
});

}  // namespace
}  // namespace moe::fuzz
