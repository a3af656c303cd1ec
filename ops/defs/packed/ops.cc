// packed_gemm is grouped_gemm with packed weights: for offsets[e] <= r < offsets[e + 1],
//   y[r, n] = bias[e, n] + sum over k of x[r, k] * value(codes[e, n, k]) * scales[e, n, k / 32]
// packed_swiglu is grouped_swiglu likewise, and packed_routed_experts is routed_experts.
//
// In bf16 a kernel may round each weight to bf16, or each 32 elements of x to 8-bit multiples of
// their largest magnitude over 127. In f32 it may do neither.

#include "ops/defs/packed/ops.h"

#include <cmath>

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

constexpr OperandDef Codes(std::string_view name) {
  return {.name = name, .element = Element::kU8, .rank = 3, .of_experts = true};
}
constexpr OperandDef Scales(std::string_view name) {
  return {.name = name, .element = Element::kAny, .rank = 3, .of_experts = true};
}

std::vector<AttributeDef> WithScheme(std::vector<AttributeDef> attributes) {
  attributes.push_back({"scheme", std::string("int8")});
  return attributes;
}

// The type of the weights that the operands with these indices stand for.
StatusOr<TensorType> InferWeights(const Signature& op, int codes, int scales, int bias) {
  const std::string scheme = op.attributes.String("scheme");
  const std::optional<Packing> packing = ParsePacking(scheme);
  MOE_REQUIRE(packing.has_value(), "scheme is ", Quoted(scheme), ", expected int8, int4 or mxfp4");
  Dims dims = op[codes].dims;
  dims[2] *= CodesPerByte(*packing);
  MOE_RETURN_IF_ERROR(RequirePackable(*packing, dims));
  const PackedTypes types = PackedTypesOf(*packing, dims);
  MOE_RETURN_IF_ERROR(RequireType("a matrix of codes", op[codes], types.codes));
  MOE_RETURN_IF_ERROR(RequireType("a table of scales", op[scales], types.scales));
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, bias, dims[0], dims[1]));
  return TensorType{op.activation, dims};
}

// The shape rule of the op `plain`, which has the first `shared` operands too, with `weights` in
// place of the codes from operand 1 on.
OutputTypes InferAs(std::string_view plain, const Signature& op, int shared,
                    std::initializer_list<TensorType> weights) {
  const OpDef& like = *FindOp(plain);
  std::vector<std::optional<TensorType>> inputs(like.inputs.size());
  std::ranges::copy(op.inputs.first(shared), inputs.begin());
  std::ranges::copy(weights, inputs.begin() + 1);
  return like.infer({inputs, op.attributes, op.activation});
}

OutputTypes InferGemm(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const TensorType weights, InferWeights(op, 1, 3, 4));
  return InferAs("grouped_gemm", op, 3, {weights});
}

OutputTypes InferSwiglu(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const TensorType weights, InferWeights(op, 1, 4, 5));
  return InferAs("grouped_swiglu", op, 4, {weights});
}

OutputTypes InferRoutedExperts(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const TensorType w_in, InferWeights(op, 1, 7, 9));
  MOE_ASSIGN_OR_RETURN(const TensorType w_out, InferWeights(op, 2, 8, 10));
  return InferAs("routed_experts", op, 7, {w_in, w_out});
}

// Of `rows` rows through the weights whose codes and scales have these indices.
Cost CostOfWeights(const Problem& problem, int64_t rows, int codes, int scales) {
  return {.flops = 2.0 * kPackedGroup * rows * problem.inputs[scales].columns(),
          .bytes = TouchedBytes(problem.inputs[codes], rows) +
                   TouchedBytes(problem.inputs[scales], rows)};
}

template <int kScales>
Cost ProductCost(const Problem& problem) {
  const Tensor& y = problem.outputs[0];
  const auto rows = static_cast<int64_t>(std::ceil(y.dims[0] * problem.occupancy));
  Cost cost = CostOfWeights(problem, rows, 1, kScales);
  cost.bytes += rows * (problem.inputs[0].dims[1] + y.dims[1]) * SizeOf(y.dtype);
  return cost;
}

Cost RoutedExpertsCost(const Problem& problem) {
  const Cost first = CostOfWeights(problem, problem.outputs[0].dims.Count(), 1, 7);
  return {.flops = 1.5 * first.flops, .bytes = 1.5 * first.bytes + 2.0 * problem.inputs[0].bytes()};
}

}  // namespace

PackedTypes PackedTypesOf(Packing packing, const Dims& weights) {
  PackedTypes types{{DType::kU8, weights}, {ScaleTypeOf(packing), weights}};
  types.codes.dims[weights.rank() - 1] /= CodesPerByte(packing);
  types.scales.dims[weights.rank() - 1] /= kPackedGroup;
  return types;
}

Status RequirePackable(Packing packing, const Dims& weights) {
  MOE_REQUIRE(weights[weights.rank() - 1] % kPackedGroup == 0, "weights are ", weights, ", but ",
              NameOf(packing), " needs rows that are a multiple of ", kPackedGroup, " long");
  return OkStatus();
}

OpDef PackedGemm() {
  return {
      .name = "packed_gemm",
      .derived = true,
      .inputs = {{"x", Element::kActivation, 2},
                 Codes("codes"),
                 kOffsetsOperand,
                 Scales("scales"),
                 ExpertBiasOperand("bias")},
      .outputs = {"y"},
      .attributes = WithScheme({}),
      .infer = InferGemm,
      .cost = ProductCost<3>,
  };
}

OpDef PackedSwiglu() {
  return {
      .name = "packed_swiglu",
      .derived = true,
      .inputs = {{"x", Element::kActivation, 2},
                 Codes("codes"),
                 kOffsetsOperand,
                 kOptionalSourcesOperand,
                 Scales("scales"),
                 ExpertBiasOperand("bias")},
      .outputs = {"y"},
      .attributes = WithScheme(GluAttributes()),
      .infer = InferSwiglu,
      .cost = ProductCost<4>,
  };
}

OpDef PackedRoutedExperts() {
  OpDef op = RoutedExperts();
  op.name = "packed_routed_experts";
  // x, the two matrices, and route's four.
  op.inputs.erase(op.inputs.begin() + 7, op.inputs.end());
  op.inputs[1] = Codes("in_codes");
  op.inputs[2] = Codes("out_codes");
  op.inputs.insert(op.inputs.end(), {Scales("in_scales"), Scales("out_scales"),
                                     ExpertBiasOperand("in_bias"), ExpertBiasOperand("out_bias")});
  op.attributes = WithScheme(std::move(op.attributes));
  op.infer = InferRoutedExperts;
  op.cost = RoutedExpertsCost;
  return op;
}

}  // namespace moe::defs
