// split_heads is all that lies between the fused projection and attention. qkv holds the query
// heads, the key heads and the value heads side by side, the last two `kv_columns` wide each. In
// order: rms_norm of q and of k if the weights are given, a clamp of all three to [-limit, limit]
// unless limit is 0, and rope of q and k. Only the leading columns of a longer `head_size` turn.
//
// split_heads_grad gives the gradient of qkv and, if there are norms, those of their weights. It
// needs qkv itself only for a norm or a clamp.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

// `first` is the index of the operands (positions, frequencies, q_weight, k_weight).
Status RequireHeadOperands(const Signature& op, int first, const TensorType& q,
                           const TensorType& k) {
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[first], q));
  const int64_t head_size = std::max(op.attributes.Int("head_size"), 2 * op[first + 1].dims[0]);
  MOE_REQUIRE(op.has(first + 2) == op.has(first + 3), "only one of q and k has a norm");
  for (const auto& [norm, columns] :
       {std::pair(first + 2, q.dims[1]), std::pair(first + 3, k.dims[1])}) {
    MOE_REQUIRE(op[first + 1].symbol == Symbol::kNone && columns > 0 && columns % head_size == 0,
                columns, " columns are not heads of ", head_size, " for the frequencies ",
                op[first + 1]);
    if (!op.has(norm)) continue;
    MOE_RETURN_IF_ERROR(RequireVector("a norm's weight", op[norm],
                                      op[norm].dims[0] == columns ? columns : head_size));
  }
  return OkStatus();
}

OutputTypes InferHeads(const Signature& op) {
  const TensorType k = op[0].WithColumns(op.activation, op.attributes.Int("kv_columns"));
  const TensorType q = op[0].WithColumns(op.activation, op[0].dims[1] - 2 * k.dims[1]);
  MOE_RETURN_IF_ERROR(RequireHeadOperands(op, 1, q, k));
  return std::vector{q, k, k};
}

OutputTypes InferHeadGradients(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("dk", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireType("dv", op[2], op[1]));
  MOE_RETURN_IF_ERROR(RequireHeadOperands(op, 4, op[0], op[1]));
  const TensorType qkv = op[0].WithColumns(op.activation, op[0].dims[1] + 2 * op[1].dims[1]);
  MOE_REQUIRE(op.has(3) == (op.has(6) || op.attributes.Float("limit") != 0),
              "qkv must be given exactly when there is a norm or a clamp");
  if (op.has(3)) MOE_RETURN_IF_ERROR(RequireType("qkv", op[3], qkv));
  if (!op.has(6)) return {{qkv}};
  return std::vector{qkv, op[6], op[7]};
}

}  // namespace

OpDef SplitHeads() {
  return {
      .name = "split_heads",
      .derived = true,
      .inputs =
          {
              {"qkv", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"frequencies", Element::kF32, 1},
              {.name = "q_weight", .element = Element::kF32, .rank = 1, .optional = true},
              {.name = "k_weight", .element = Element::kF32, .rank = 1, .optional = true},
          },
      .outputs = {"q", "k", "v"},
      .attributes = {{"kv_columns", int64_t{0}},
                     {"epsilon", 1e-6},
                     {"limit", 0.0},
                     {"rope_scale", 1.0},
                     {"head_size", int64_t{0}}},
      .infer = InferHeads,
  };
}

OpDef SplitHeadsGrad() {
  OpDef op = SplitHeads();
  op.name = "split_heads_grad";
  op.inputs[0].optional = true;
  op.inputs.insert(op.inputs.begin(), {{"dq", Element::kActivation, 2},
                                       {"dk", Element::kActivation, 2},
                                       {"dv", Element::kActivation, 2}});
  op.outputs = {"dqkv", "dq_weight", "dk_weight"};
  op.attributes.erase(op.attributes.begin());  // dk shows kv_columns.
  op.infer = InferHeadGradients;
  return op;
}

}  // namespace moe::defs
