#include "ops/defs/fp8/rules.h"

#include <cmath>

#include "ops/defs/fp8/scaling.h"
#include "ops/defs/rules.h"

namespace moe::defs {

AttributeDef FormatAttribute() { return {"format", std::string("e4m3")}; }

StatusOr<DType> InferFormat(const Attributes& attributes) {
  const std::string name = attributes.String("format");
  const DType format = ParseDType(name).value_or(DType::kF32);
  MOE_REQUIRE(IsFp8(format), "format is ", Quoted(name), ", expected e4m3 or e5m2");
  return format;
}

std::vector<TensorType> QuantisedRows(const TensorType& rows, DType fp8) {
  return {rows.WithColumns(fp8, rows.dims[1]),
          rows.WithColumns(DType::kF32, ScaleBlocks(rows.dims[1]))};
}

std::vector<TensorType> QuantisedWeights(const Dims& weights) {
  return {{DType::kE4M3, weights},
          {DType::kF32, {weights[0], ScaleBlocks(weights[1]), ScaleBlocks(weights[2])}}};
}

Status RequireRowScales(std::string_view name, const TensorType& scales, const TensorType& codes) {
  return RequireType(name, scales, QuantisedRows(codes, codes.dtype)[1]);
}

Status RequireWeightScales(std::string_view name, const TensorType& scales,
                           const TensorType& codes) {
  const std::vector<TensorType> expected = QuantisedWeights(codes.dims);
  MOE_RETURN_IF_ERROR(RequireType("a matrix of weights", codes, expected[0]));
  return RequireType(name, scales, expected[1]);
}

StatusOr<TensorType> InferGroupedRows(const Signature& op) {
  MOE_REQUIRE(!op.has(1) || (op[1].symbol == Symbol::kNone && op[1].dims[0] >= 2), "offsets is ",
              op[1], ", expected one more than there are experts");
  MOE_REQUIRE(op.has(1) || !op.has(2), "sources need offsets");
  return op[op.has(2) ? 2 : 0].WithColumns(op[0].dtype, op[0].dims[1]);
}

StatusOr<int64_t> InferGroups(const Signature& op, int64_t equal_groups) {
  if (op.has(1)) return op[1].dims[0] - 1;
  if (equal_groups == 1) return equal_groups;
  MOE_REQUIRE(
      equal_groups >= 1 && op[0].symbol == Symbol::kNone && op[0].dims[0] % equal_groups == 0,
      "x is ", op[0], ", expected offsets or ", equal_groups, " equal groups of rows");
  return equal_groups;
}

Cost ScaledProductCost(const Problem& problem) {
  const Tensor& weights = problem.inputs[1];
  const Tensor& y = problem.outputs[0];
  const auto rows = static_cast<int64_t>(std::ceil(y.dims[0] * problem.occupancy));
  const double row_bytes = weights.dims[2] + y.dims[1] * SizeOf(y.dtype);
  // Costs are set against the 16-bit rate, and FP8 runs at twice that.
  return {.flops = 1.0 * rows * weights.columns(),
          .bytes = rows * row_bytes + TouchedBytes(weights, rows)};
}

}  // namespace moe::defs
