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
  kAny,         // Left as it is.
  kFp8,         // E4M3 or E5M2.
  kF32,
  kI32,
  kI64,
  kU8,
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
  // Updates only add to it, so they may run in any order.
  bool counter = false;
  // It has a row for each expert, and is sharded with the experts' weights.
  bool of_experts = false;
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

class Emitter;
struct OpDef;

// One use of an op at the largest sizes of a bucket. Its tensors have no data.
struct Problem {
  const OpDef* op = nullptr;
  Attributes attributes;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // The share of its rows that are expected to be in use, where they are sized for the worst
  // routing.
  double occupancy = 1;
  DType activation = DType::kF32;  // Of its graph.
  // One of the variant's tiles. Empty leaves that to the variant's own rule.
  std::string_view tile;
  int expert_stride = 1;  // Only one in this many of its experts has rows.
  bool follows = false;   // Its first operand is still arriving, behind Call::gate.
};

struct Cost {
  double flops = 0;
  double bytes = 0;
  double sent_bytes = 0;  // To other ranks, padding included.
};

struct OpDef {
  std::string_view name;
  int version = 1;
  // Made by a pass at load, and never stored in a file.
  bool derived = false;
  // All ranks take part, so it runs on the collective stream (see collectives.h).
  bool collective = false;
  std::vector<OperandDef> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeDef> attributes;
  OutputTypes (*infer)(const Signature&) = nullptr;
  // Null means no arithmetic to speak of, and each operand moved once.
  Cost (*cost)(const Problem&) = nullptr;
  // Writes the op's gradient as other ops (see emitter.h). Null when it has none.
  Status (*gradient)(Emitter&) = nullptr;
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
