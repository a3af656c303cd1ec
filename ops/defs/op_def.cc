#include "ops/defs/op_def.h"

#include <algorithm>
#include <cmath>

#include "ops/defs/rules.h"

namespace moe {
namespace {

bool Holds(Element element, DType dtype, DType activation) {
  switch (element) {
    case Element::kActivation:
      return dtype == activation;
    case Element::kWeight:
      return IsFloat(dtype);
    case Element::kAny:
      return true;
    case Element::kFp8:
      return IsFp8(dtype);
    case Element::kF32:
      return dtype == DType::kF32;
    case Element::kI32:
      return dtype == DType::kI32;
    case Element::kU8:
      return dtype == DType::kU8;
    case Element::kI64:
      return dtype == DType::kI64;
  }
  return false;
}

}  // namespace

const OpDef* FindOp(std::string_view name) {
  const auto ops = AllOps();
  const auto found = std::ranges::find(ops, name, &OpDef::name);
  return found == ops.end() ? nullptr : &*found;
}

Status CompleteAttributes(const OpDef& op, Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    const auto declared = std::ranges::find(op.attributes, name, &AttributeDef::name);
    if (declared == op.attributes.end()) return Unsupported("unknown attribute ", Quoted(name));
    MOE_REQUIRE(value.index() == declared->fallback.index(), "attribute ", name, " is ",
                TypeNameOf(value), ", expected ", TypeNameOf(declared->fallback));
    const double* number = std::get_if<double>(&value);
    MOE_REQUIRE(number == nullptr || std::isfinite(*number), "attribute ", name, " is not finite");
  }
  for (const AttributeDef& declared : op.attributes) {
    attributes.emplace(declared.name, declared.fallback);
  }
  return OkStatus();
}

OutputTypes InferOutputs(const OpDef& op, const Signature& signature) {
  MOE_REQUIRE(signature.inputs.size() == op.inputs.size(), "has ", signature.inputs.size(),
              " operands, expected ", op.inputs.size());
  for (int i = 0; i < op.inputs.size(); ++i) {
    const OperandDef& operand = op.inputs[i];
    if (!signature.has(i)) {
      MOE_REQUIRE(operand.optional, "operand ", operand.name, " is missing");
      continue;
    }
    const TensorType& type = signature[i];
    MOE_REQUIRE(Holds(operand.element, type.dtype, signature.activation), "operand ", operand.name,
                " cannot be ", type);
    MOE_REQUIRE(operand.rank == defs::kAnyRank || type.dims.rank() == operand.rank, "operand ",
                operand.name, " is ", type, ", expected rank ", operand.rank);
    MOE_REQUIRE(operand.element != Element::kWeight || type.symbol == Symbol::kNone, "operand ",
                operand.name, " is ", type, ", expected a fixed shape");
  }
  return op.infer(signature);
}

double OperandBytes(const Problem& problem) {
  double bytes = 0;
  for (const Tensor& tensor : problem.inputs) bytes += tensor.bytes();
  for (const Tensor& tensor : problem.outputs) bytes += tensor.bytes();
  return bytes;
}

Cost CostOf(const Problem& problem) {
  if (problem.op->cost != nullptr) return problem.op->cost(problem);
  return {.bytes = OperandBytes(problem) * problem.occupancy};
}

}  // namespace moe
