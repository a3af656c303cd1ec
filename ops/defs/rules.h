#pragma once

// Pieces of shape rules and costs that several ops share.

#include "ops/defs/op_def.h"

namespace moe::defs {

// As an OperandDef's rank.
inline constexpr int kAnyRank = 0;

Status RequireType(std::string_view name, const TensorType& operand, const TensorType& expected);
Status RequireF32OrActivation(std::string_view name, const TensorType& operand, DType activation);
Status RequireSameRows(std::string_view name, const TensorType& operand, const TensorType& like);
Status RequireVector(std::string_view name, const TensorType& operand, int64_t length);
// `heads` whole heads of `head_size` columns.
Status RequireHeads(std::string_view name, const TensorType& operand, int64_t heads,
                    int64_t head_size);
// A norm's weight spans the whole row of `columns`, or equal parts of it.
Status RequireNormWeight(const TensorType& weight, int64_t columns, double epsilon);

// Kernels follow `places` into the operand unchecked.
Status RequireRowForEachPlace(std::string_view name, const TensorType& operand,
                              const TensorType& places);
// [experts, out, in] weights for rows of `columns`, and one more offset than experts.
Status RequireExpertWeights(const TensorType& weights, int64_t columns, const TensorType& offsets);
// The optional operand `bias` has a row of `columns` for each of `experts`.
Status RequireExpertBias(const Signature& op, int bias, int64_t experts, int64_t columns);
// `others` and the attributes of swiglu, which RequireGlu checks.
std::vector<AttributeDef> GluAttributes(std::vector<AttributeDef> others = {});
Status RequireGlu(const Attributes& attributes);
// The bytes of the experts that `rows` evenly routed rows are expected to touch.
double TouchedBytes(const Tensor& weights, int64_t rows);
// For ops with the operands (rows, weights, ...) whose first result has one row a product.
Cost GroupedProductCost(const Problem& problem);
// For ops with the operands (dy, x, ...), whose result is written whole however few rows there are.
Cost WeightGradientCost(const Problem& problem);

std::vector<AttributeDef> RouteAttributes();
// The types of ids and weights. `bias` is the index of the operands (bias, replay, non_finite).
OutputTypes InferRoute(const Signature& op, const TensorType& logits, int bias);

// The cache of a layer, with the tables that address it. `positions` is the index of the operands
// (positions, table_starts, page_table, cache).
Status RequirePagedCache(const Signature& op, int positions, const TensorType& rows);
// The attributes `scale` and `window`, and a head size that kernels can hold.
Status RequireAttention(const Attributes& attributes, int64_t head_size);
// The optional operand `sinks` has a logit for each query head.
inline constexpr OperandDef kSinksOperand = {
    .name = "sinks", .element = Element::kF32, .rank = 1, .optional = true};

}  // namespace moe::defs
