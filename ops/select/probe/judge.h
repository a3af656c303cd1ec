#pragma once

#include <optional>
#include <string>

#include "ops/select/probe/operand.h"

namespace moe::probe {

// The relative error that a row of this type may have. It leaves room for intermediate values
// rounded to the same type.
double ToleranceOf(DType dtype);

// Says which rows of `got` are wrong and how the worst one is, or gives an empty string. Integers
// must be equal. A row of floats is a run along the last axis, and is judged by its error relative
// to `want`, in the 2-norm and in the largest element. A NaN or an infinity must be met in kind,
// except that with `nan_rows_are_free` a row that expects a NaN is passed over.
std::string Judge(const Operand& got, const Operand& want, double tolerance,
                  bool nan_rows_are_free = false);

// The index of the first element that differs in any bit.
std::optional<int64_t> FirstDifferentBits(const Operand& a, const Operand& b);

}  // namespace moe::probe
