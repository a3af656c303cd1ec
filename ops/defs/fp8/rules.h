#pragma once

// Pieces of shape rules and costs that the FP8 ops share.

#include "ops/defs/op_def.h"

namespace moe::defs {

inline constexpr OperandDef kGroupOffsetsOperand = {
    .name = "offsets", .element = Element::kI32, .rank = 1, .optional = true};
inline constexpr OperandDef kExpertScalesOperand = {
    .name = "expert_scales", .element = Element::kF32, .rank = 1, .optional = true};

// "e4m3" or "e5m2"
AttributeDef FormatAttribute();
StatusOr<DType> InferFormat(const Attributes& attributes);

// The types of the codes and of the scales, for a matrix of rows and for [experts, out, in]
// weights.
std::vector<TensorType> QuantisedRows(const TensorType& rows, DType fp8);
std::vector<TensorType> QuantisedWeights(const Dims& weights);

Status RequireRowScales(std::string_view name, const TensorType& scales, const TensorType& codes);
// The codes must be E4M3.
Status RequireWeightScales(std::string_view name, const TensorType& scales,
                           const TensorType& codes);

// For ops with the operands (x, offsets, sources, ...): the rows, gathered if there are sources.
StatusOr<TensorType> InferGroupedRows(const Signature& op);
// The experts that the offsets have, or else `equal_groups`, of which several need fixed rows.
StatusOr<int64_t> InferGroups(const Signature& op, int64_t equal_groups);

// For ops with the operands (codes, weights, ...) whose first result has one row a product.
Cost ScaledProductCost(const Problem& problem);

}  // namespace moe::defs
