// sum[0] = carry[0] + the sum of the squares of x, in a fixed order. It is not finite if an element
// is not.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferSumSquares(const Signature& op) {
  MOE_REQUIRE(op[0].symbol == Symbol::kNone, "x is ", op[0], ", expected a fixed shape");
  if (op.has(1)) MOE_RETURN_IF_ERROR(RequireVector("carry", op[1], 1));
  return {{TensorType{DType::kF32, {1}}}};
}

}  // namespace

OpDef SumSquares() {
  return {
      .name = "sum_squares",
      .derived = true,
      .inputs = {{"x", Element::kF32, 2},
                 {.name = "carry", .element = Element::kF32, .rank = 1, .optional = true}},
      .outputs = {"sum"},
      .infer = InferSumSquares,
  };
}

}  // namespace moe::defs
