#include "ops/defs/rules.h"

#include <cmath>
#include <limits>

#include "ops/defs/paging.h"

namespace moe::defs {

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

Status RequireExpertWeights(const TensorType& weights, int64_t columns, const TensorType& offsets) {
  MOE_REQUIRE(weights.dims[2] == columns, "weights are ", weights, ", expected ", columns,
              " columns");
  return RequireVector("offsets", offsets, weights.dims[0] + 1);
}

double TouchedBytes(const Tensor& weights, int64_t rows) {
  const double untouched = std::pow(1 - 1.0 / weights.dims[0], rows);
  return weights.bytes() * (1 - untouched);
}

Cost GroupedProductCost(const Problem& problem) {
  const Tensor& weights = problem.inputs[1];
  const int64_t rows = problem.outputs[0].dims[0];
  return {.flops = 2.0 * rows * weights.columns(),
          .bytes = OperandBytes(problem) - weights.bytes() + TouchedBytes(weights, rows)};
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
