#pragma once

// The ops that an einsum needs beside grouped_matmul.

#include "ops/defs/einsum/permutation.h"
#include "ops/defs/matmul/grouped_matmul.h"
#include "ops/defs/op_def.h"

namespace moe::defs {

OpDef EvenOffsets();
OpDef Permute();

}  // namespace moe::defs

namespace moe::einsum {

inline constexpr std::string_view kEvenOffsets = "even_offsets";
inline constexpr std::string_view kPermute = "permute";

// In permute's `view`.
inline constexpr int64_t kOpenExtent = -1;

// Of attributes that permute's shape rule has accepted.
Permutation PermutationOf(const Attributes& attributes);

// What even_offsets divides x's elements by, to get the rows of one group. Refuses a problem whose
// offsets would not fit.
StatusOr<int64_t> OffsetsDivisor(const Problem& problem);

// Whether this operand is a matrix of grouped_matmul, or on its way to or from one.
inline bool IsMatrix(const OpDef& op, int64_t operand) {
  return matmul::IsMatrix(op, operand) || op.name == kPermute || op.name == kEvenOffsets;
}

}  // namespace moe::einsum
