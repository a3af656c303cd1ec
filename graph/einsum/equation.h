#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "ops/base/status.h"

namespace moe::einsum {

inline constexpr size_t kMaxEquationBytes = 256;

// The labels of two operands and of their result, one letter for each axis. No term repeats a
// label, each label is in at least two terms, and only the result may have none.
struct Equation {
  // As NumPy reads it: spaces are ignored, and without "->" the result has the labels that appear
  // once, in the order of their codes. What NumPy takes and we do not is Unsupported.
  static StatusOr<Equation> Parse(std::string_view text);

  std::string a, b, d;

  friend bool operator==(const Equation&, const Equation&) = default;
};

// Those of `labels` that are among `others`, or that are not, in their own order.
std::string Among(std::string_view labels, std::string_view others);
std::string Without(std::string_view labels, std::string_view others);

}  // namespace moe::einsum
