#pragma once

#include <map>
#include <string>
#include <string_view>

#include "graph/einsum/equation.h"
#include "ops/base/attributes.h"
#include "ops/base/shape.h"

namespace moe::einsum {

// An equation with the extent of each label. One label may be open, and then counts one token.
class Contraction {
 public:
  static StatusOr<Contraction> Of(std::string_view equation, const TensorType& a,
                                  const TensorType& b);

  const Equation& equation() const { return equation_; }
  // The labels of all three terms, in a's order. Each combination of them is a group, or expert.
  std::string Batch() const { return Among(Among(equation_.a, equation_.b), equation_.d); }

  // These take labels of one term.
  int64_t CountOf(std::string_view labels) const;
  bool IsOpen(std::string_view labels) const { return !Among(open_, labels).empty(); }
  // Of a tensor that holds them. An open axis must lead, so it does here wherever its label is.
  TensorType TypeOf(std::string_view labels, DType dtype = DType::kF32) const;

  // Whether two orders of the same labels put each element in the same place.
  bool LieAlike(std::string_view first, std::string_view second) const;
  // The attributes of the permute from one order to another.
  Attributes Permuting(std::string_view from, std::string_view to) const;

 private:
  Status Bind(std::string_view name, std::string_view labels, const TensorType& type);

  Equation equation_;
  std::map<char, int64_t> extents_;
  std::string open_;
  Symbol symbol_ = Symbol::kNone;
  std::string ones_;  // The labels whose place makes no difference.
};

}  // namespace moe::einsum
