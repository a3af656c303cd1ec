#include "ops/defs/rules.h"

#include <cmath>
#include <limits>

#include "ops/defs/paging.h"

namespace moe::defs {

Status RequireType(std::string_view name, const TensorType& operand, const TensorType& expected) {
  MOE_REQUIRE(operand == expected, name, " is ", operand, ", expected ", expected);
  return OkStatus();
}

Status RequireF32OrActivation(std::string_view name, const TensorType& operand, DType activation) {
  MOE_REQUIRE(operand.dtype == DType::kF32 || operand.dtype == activation, name, " is ", operand,
              ", expected f32 or the activations' type");
  return OkStatus();
}

Status RequireSameRows(std::string_view name, const TensorType& operand, const TensorType& like) {
  MOE_REQUIRE(operand.SameRows(like), name, " is ", operand, ", expected the rows of ", like);
  return OkStatus();
}

Status RequireVector(std::string_view name, const TensorType& operand, int64_t length) {
  MOE_REQUIRE(operand.symbol == Symbol::kNone && operand.dims[0] == length, name, " is ", operand,
              ", expected length ", length);
  return OkStatus();
}

Status RequireHeads(std::string_view name, const TensorType& operand, int64_t heads,
                    int64_t head_size) {
  const int64_t columns = operand.dims[1];
  MOE_REQUIRE(head_size > 0 && columns % head_size == 0 && columns / head_size == heads, name,
              " is ", operand, ", expected ", heads, " heads of ", head_size);
  return OkStatus();
}

Status RequireNormWeight(const TensorType& weight, int64_t columns, double epsilon) {
  MOE_REQUIRE(weight.symbol == Symbol::kNone && columns % weight.dims[0] == 0, "the weight is ",
              weight, ", whose length must divide ", columns);
  MOE_REQUIRE(epsilon >= 0, "epsilon is ", epsilon, ", expected at least 0");
  return OkStatus();
}

Status RequireRowForEachPlace(std::string_view name, const TensorType& operand,
                              const TensorType& places) {
  MOE_REQUIRE(operand.symbol == places.symbol && operand.dims[0] == places.dims.Count(), name,
              " is ", operand, ", expected a row for each of the places ", places);
  return OkStatus();
}

Status RequireExpertWeights(const TensorType& weights, int64_t columns, const TensorType& offsets) {
  MOE_REQUIRE(weights.dims[2] == columns, "weights are ", weights, ", expected ", columns,
              " columns");
  return RequireVector("offsets", offsets, weights.dims[0] + 1);
}

Status RequireExpertBias(const Signature& op, int bias, int64_t experts, int64_t columns) {
  if (!op.has(bias)) return OkStatus();
  return RequireType("the experts' bias", op[bias], {DType::kF32, {experts, columns}});
}

double TouchedBytes(const Tensor& weights, int64_t rows) {
  const double untouched = std::pow(1 - 1.0 / weights.dims[0], rows);
  return weights.bytes() * (1 - untouched);
}

Cost GroupedProductCost(const Problem& problem) {
  const Tensor& weights = problem.inputs[1];
  const Tensor& y = problem.outputs[0];
  const auto rows = static_cast<int64_t>(std::ceil(y.dims[0] * problem.occupancy));
  const double row_bytes = (problem.inputs[0].dims[1] + y.dims[1]) * SizeOf(y.dtype);
  return {.flops = 2.0 * rows * weights.columns(),
          .bytes = rows * row_bytes + TouchedBytes(weights, rows) / problem.expert_stride};
}

Cost WeightGradientCost(const Problem& problem) {
  const Tensor& dy = problem.inputs[0];
  const Tensor& x = problem.inputs[1];
  return {.flops = 2 * problem.occupancy * dy.dims.Count() * x.dims[1],
          .bytes = problem.occupancy * (dy.bytes() + x.bytes()) + problem.outputs[0].bytes()};
}

Status RequirePagedCache(const Signature& op, int positions, const TensorType& rows) {
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[positions], rows));
  MOE_RETURN_IF_ERROR(RequireSameRows("table_starts", op[positions + 1], rows));
  const TensorType& cache = op[positions + 3];
  MOE_REQUIRE(cache.dims[1] == 2 && cache.dims[3] == kPageTokens, "the cache is ", cache,
              ", expected [pages, 2, heads, ", kPageTokens, ", head size]");
  return OkStatus();
}

Status RequireAttention(const Attributes& attributes, int64_t head_size) {
  MOE_REQUIRE(head_size <= kMaxHeadSize, "the head size is ", head_size, ", expected at most ",
              kMaxHeadSize);
  MOE_REQUIRE(attributes.Float("scale") > 0, "scale is ", attributes.Float("scale"),
              ", expected more than 0");
  const int64_t window = attributes.Int("window");
  MOE_REQUIRE(window >= 0 && window <= std::numeric_limits<int32_t>::max(), "window is ", window,
              ", expected 0 (none) or a length");
  return OkStatus();
}

}  // namespace moe::defs
