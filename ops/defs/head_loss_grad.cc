// The gradients of head_loss: linear_input_grad and linear_weight_grad, in f32, of the
// cross_entropy_grad of logits that are computed again. A kernel may round the logits' gradient to
// the activation type. With `frozen` there is no dweight. For a shard, `log_sums` are those of the
// whole vocabulary, dx is the shard's part of a sum, and padding gets zeros.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"
#include "ops/defs/tensor/head_shard.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& x = op[2];
  const TensorType& weight = op[3];
  MOE_RETURN_IF_ERROR(RequireVector("dloss", op[0], 1));
  MOE_RETURN_IF_ERROR(RequireType("log_sums", op[1], x.WithColumns(DType::kF32, 1)));
  MOE_REQUIRE(weight.dims[1] == x.dims[1], "x is ", x, " but the weight is ", weight);
  MOE_RETURN_IF_ERROR(RequireSameRows("targets", op[4], x));
  MOE_RETURN_IF_ERROR(RequireVector("count", op[5], 1));
  MOE_RETURN_IF_ERROR(HeadShard::Check(op.attributes));
  if (op.attributes.Bool("frozen")) return {{x}};
  return std::vector{x, TensorType{DType::kF32, weight.dims}};
}

// One product for the logits, and one for each result.
Cost Estimate(const Problem& problem) {
  return {.flops = 2.0 * (1 + problem.outputs.size()) * problem.inputs[2].dims[0] *
                   problem.inputs[3].dims.Count(),
          .bytes = OperandBytes(problem)};
}

}  // namespace

OpDef HeadLossGrad() {
  return {
      .name = "head_loss_grad",
      .derived = true,
      .inputs =
          {
              {"dloss", Element::kF32, 1},
              {"log_sums", Element::kF32, 2},
              {"x", Element::kActivation, 2},
              {"weight", Element::kWeight, 2},
              {"targets", Element::kI32, 1},
              {"count", Element::kI32, 1},
          },
      .outputs = {"dx", "dweight"},
      .attributes = {{"scale", 1.0},
                     {"frozen", false},
                     {"first_id", int64_t{0}},
                     {"vocabulary", int64_t{0}}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
