// One step of an optimiser on f32 master weights p, as PyTorch takes it. `squares` is the sum of
// the squares of all gradients, of which this may be a part, and `settings` is an UpdateSettings.
//   g = gradient * min(1, max_norm / (sqrt(squares) + 1e-6)), or the gradient if max_norm is 0
//   d = weight_decay if `decays`, else 0
//
//   adamw  first += first_share * (g - first)
//          second += second_share * (g * g - second)
//          p = p * (1 - rate * d) - rate / first_correction * first /
//                                   (sqrt(second) / second_correction + epsilon)
//   sgd    first = momentum * first + g + d * p, which without the operand starts from 0
//          p -= rate * first
//
// If `squares` is not finite, no operand changes. Either way the result is p, which is rounded to
// the activation type unless `f32_output`.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"
#include "ops/defs/update.h"

namespace moe::defs {
namespace {

constexpr int kMaster = 3;

OutputTypes InferUpdate(const Signature& op) {
  MOE_REQUIRE(op[0].symbol == Symbol::kNone, "the gradient is ", op[0], ", expected a fixed shape");
  MOE_RETURN_IF_ERROR(RequireVector("squares", op[1], 1));
  MOE_RETURN_IF_ERROR(RequireVector("settings", op[2], kUpdateSettingCount));
  for (int i = kMaster; i < op.inputs.size(); ++i) {
    if (op.has(i)) MOE_RETURN_IF_ERROR(RequireType("state", op[i], op[0]));
  }
  return {{TensorType{op.attributes.Bool("f32_output") ? DType::kF32 : op.activation, op[0].dims}}};
}

OperandDef OptimiserState(std::string_view name, bool optional = false) {
  return {.name = name, .element = Element::kF32, .rank = 2, .optional = optional, .updated = true};
}

OpDef Optimiser(std::string_view name, std::initializer_list<OperandDef> moments) {
  OpDef op = {
      .name = name,
      .derived = true,
      .inputs = {{"gradient", Element::kF32, 2},
                 {"squares", Element::kF32, 1},
                 {"settings", Element::kF32, 1},
                 OptimiserState("master")},
      .outputs = {"weights"},
      .attributes = {{"decays", true}, {"f32_output", false}},
      .infer = InferUpdate,
  };
  op.inputs.insert(op.inputs.end(), moments);
  return op;
}

}  // namespace

OpDef Adamw() { return Optimiser("adamw", {OptimiserState("first"), OptimiserState("second")}); }
OpDef Sgd() { return Optimiser("sgd", {OptimiserState("first", /*optional=*/true)}); }

}  // namespace moe::defs
