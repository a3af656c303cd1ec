#pragma once

// What kernels and passes need of grouped_matmul. grouped_matmul.cc says what it computes.

#include "ops/defs/matmul/factor.h"
#include "ops/defs/matmul/layout.h"
#include "ops/defs/op_def.h"
#include "ops/device/call.h"

namespace moe::defs {

OpDef GroupedMatmul();

}  // namespace moe::defs

namespace moe::matmul {

inline constexpr std::string_view kOp = "grouped_matmul";

// Of attributes that the shape rule has accepted.
Form FormOf(const Attributes& attributes);
Layout LayoutOf(const Form& form, const Call& call);
// `operand` is kA or kB.
Factor FactorOf(const Form& form, const Call& call, Operands operand);

struct Averages {
  double m;
  double n;
  double k;
};
// The sizes to expect of a group: the constants, the hints, or else what fills the operands.
Averages AveragesOf(const Problem& problem);

// Whether this operand of `op` is one of the matrices, which may have any float type, and which
// follow the compute type unless they are FP8.
inline bool IsMatrix(const OpDef& op, int64_t operand) { return op.name == kOp && operand <= kC; }

// The op's gradient.
Status Differentiate(Emitter& emit);

}  // namespace moe::matmul
