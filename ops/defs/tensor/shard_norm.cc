// rms_norm of a row whose `length` columns are spread over ranks.
//
// row_squares gives squares[t] = the sum of x[t]^2 over this rank's columns. Once the ranks have
// added theirs up, with r[t] = 1 / sqrt(squares[t] / length + epsilon):
//   shard_norm        y = x * r * weight
//   shard_norm_grad   dx = dy * r * weight
//                     dsquares[t] = -r^3 / (2 length) * the sum of dy * x * weight over the row
//                     terms = dy * x * r, whose sum over the rows is the weight's gradient
//   row_squares_grad  dx = 2 * dsquares * x

#include "ops/defs/emitter.h"
#include "ops/defs/rules.h"
#include "ops/defs/tensor/ops.h"

namespace moe::defs {
namespace {

constexpr OperandDef kRows{"x", Element::kActivation, 2};

TensorType OneColumn(const TensorType& x) { return x.WithColumns(DType::kF32, 1); }

OutputTypes InferNorm(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireVector("weight", op[1], op[0].dims[1]));
  MOE_RETURN_IF_ERROR(RequireType("squares", op[2], OneColumn(op[0])));
  MOE_REQUIRE(op.attributes.Int("length") >= 1 && op.attributes.Float("epsilon") >= 0,
              "length must be at least 1, and epsilon not negative");
  return {{op[0]}};
}

OutputTypes InferNormGrad(const Signature& op) {
  MOE_RETURN_IF_ERROR(InferNorm(op).status());
  MOE_RETURN_IF_ERROR(RequireType("dy", op[3], op[0]));
  return std::vector{op[0], op[2], op[0]};
}

OutputTypes InferSquaresGrad(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("dsquares", op[1], OneColumn(op[0])));
  return {{op[0]}};
}

Status SquaresGradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  emit.Contribute(in[0], emit.Apply("row_squares_grad", {in[0], emit.GradientOf(out[0])}));
  return OkStatus();
}

Status NormGradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto results =
      emit.ApplyAll("shard_norm_grad", {in[0], in[1], in[2], emit.GradientOf(out[0])}, attributes);
  emit.Contribute(in[0], results[0]);
  emit.Contribute(in[2], results[1]);
  if (emit.Wants(in[1])) emit.Contribute(in[1], emit.Apply("linear_bias_grad", {results[2]}));
  return OkStatus();
}

}  // namespace

OpDef RowSquares() {
  return {
      .name = "row_squares",
      .derived = true,
      .inputs = {kRows},
      .outputs = {"squares"},
      .infer = [](const Signature& op) -> OutputTypes { return {{OneColumn(op[0])}}; },
      .gradient = SquaresGradient,
  };
}

OpDef RowSquaresGrad() {
  return {
      .name = "row_squares_grad",
      .derived = true,
      .inputs = {kRows, {"dsquares", Element::kF32, 2}},
      .outputs = {"dx"},
      .infer = InferSquaresGrad,
  };
}

OpDef ShardNorm() {
  return {
      .name = "shard_norm",
      .derived = true,
      .inputs = {kRows, {"weight", Element::kF32, 1}, {"squares", Element::kF32, 2}},
      .outputs = {"y"},
      .attributes = {{"length", int64_t{0}}, {"epsilon", 1e-6}},
      .infer = InferNorm,
      .gradient = NormGradient,
  };
}

OpDef ShardNormGrad() {
  OpDef op = ShardNorm();
  op.name = "shard_norm_grad";
  op.inputs.push_back({"dy", Element::kActivation, 2});
  op.outputs = {"dx", "dsquares", "terms"};
  op.infer = InferNormGrad;
  op.gradient = nullptr;
  return op;
}

}  // namespace moe::defs
