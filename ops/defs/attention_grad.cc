// The gradients of attention's q, k and v, given its result `out`. For a query i and a key j that
// it sees, with p the softmax weight, which is computed again:
//   ds[i, j] = scale * p[i, j] * (dy[i] . v[j] - dy[i] . out[i])
//   dq[i] = sum_j ds[i, j] k[j],   dk[j] = sum_i ds[i, j] q[i],   dv[j] = sum_i p[i, j] dy[i]
// The sums over i take in every query head that shares the key head, in a fixed order. Given
// the `log_sums` of keeping_attention, p[i, j] is exp(scale * q[i] . k[j] - log_sums[i]), which
// saves a pass over the keys. With `sinks` there is a fourth result:
//   dsinks[head] = -sum_i exp(sinks[head] - log_sums[i]) * (dy[i] . out[i])

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const std::vector operands = {op.inputs[2], op.inputs[3], op.inputs[4], op.inputs[5],
                                op.inputs[7]};
  const Signature forward{operands, op.attributes, op.activation};
  MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> results, KeepingAttention().infer(forward));
  MOE_RETURN_IF_ERROR(RequireType("dy", op[0], results[0]));
  MOE_RETURN_IF_ERROR(RequireType("out", op[1], results[0]));
  if (op.has(6)) MOE_RETURN_IF_ERROR(RequireType("log_sums", op[6], results[1]));
  std::vector gradients = {op[2], op[3], op[4]};
  if (op.has(7)) gradients.push_back(op[7]);
  return gradients;
}

Cost Estimate(const Problem& problem) {
  // Five products to the forward's two, as if the rows were one sequence.
  const Dims& q = problem.inputs[2].dims;
  return {.flops = 5.0 * q[0] * q.Count(), .bytes = OperandBytes(problem)};
}

}  // namespace

OpDef AttentionGrad() {
  return {
      .name = "attention_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"out", Element::kActivation, 2},
              {"q", Element::kActivation, 2},
              {"k", Element::kActivation, 2},
              {"v", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {.name = "log_sums", .element = Element::kF32, .rank = 2, .optional = true},
              kSinksOperand,
          },
      .outputs = {"dq", "dk", "dv", "dsinks"},
      .attributes = {{"head_size", int64_t{0}}, {"scale", 1.0}, {"window", int64_t{0}}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
