#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/base/attributes.h"
#include "ops/base/shape.h"
#include "ops/base/status.h"
#include "ops/base/tensor.h"

namespace moe {

// What an operand may hold. A stored graph is all f32; the precision pass reads these to decide
// which values follow the compute type.
enum class Element {
  kActivation,  // The graph's activation type.
  kWeight,      // A matrix of any float type.
  kF32,
  kI32,
  kI64,
};

struct OperandDef {
  std::string_view name;
  Element element;
  int rank;
  bool optional = false;
  // The op updates it in place, so it must be state.
  bool updated = false;
  // Kernels follow these indices unchecked, so they must be the like-named output of ep_prepare.
  bool routing_handle = false;
};

struct AttributeDef {
  std::string_view name;
  Attribute fallback;  // Also gives the type.
};

// What a shape rule sees. Operands already have their declared element and rank.
struct Signature {
  std::span<const std::optional<TensorType>> inputs;
  const Attributes& attributes;
  DType activation;

  bool has(int index) const { return inputs[index].has_value(); }
  const TensorType& operator[](int index) const { return *inputs[index]; }
};
using OutputTypes = StatusOr<std::vector<TensorType>>;

struct OpDef;

// One use of an op at the largest sizes of a bucket. Its tensors have no data.
struct Problem {
  const OpDef* op = nullptr;
  Attributes attributes;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

struct Cost {
  double flops = 0;
  double bytes = 0;
};

struct OpDef {
  std::string_view name;
  int version = 1;
  // Made by a pass at load, and never stored in a file.
  bool derived = false;
  std::vector<OperandDef> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeDef> attributes;
  OutputTypes (*infer)(const Signature&) = nullptr;
  // Null means no arithmetic to speak of, and each operand moved once.
  Cost (*cost)(const Problem&) = nullptr;
};

std::span<const OpDef> AllOps();
// Null when there is no such op.
const OpDef* FindOp(std::string_view name);

// Checks names and types, and adds the attributes left out.
Status CompleteAttributes(const OpDef& op, Attributes& attributes);
// Checks the operands against the op's declaration, then applies its shape rule.
OutputTypes InferOutputs(const OpDef& op, const Signature& signature);

Cost CostOf(const Problem& problem);
// The bytes of every operand and result.
double OperandBytes(const Problem& problem);

}  // namespace moe
