#pragma once

#include <map>
#include <string>
#include <utility>

#include "graph/builder.h"
#include "graph/einsum/contraction.h"

namespace moe::einsum {

// A value, and the labels of its axes.
struct Term {
  ValueId id = kAbsent;
  std::string labels;
};

// Writes products as grouped_matmul, with a permute for each term that is no stack of matrices
// either way round. Errors stick in the builder. Both arguments must outlive it.
class Lowering {
 public:
  Lowering(GraphBuilder& builder, const Contraction& contraction)
      : builder_(builder), contraction_(contraction) {}

  // Any two of the equation's terms give the third: the result, or the gradient of an operand.
  ValueId Multiply(Term left, Term right, const std::string& result);

 private:
  // The labels that make each size of the product, in the order in which they are joined.
  struct Grouping {
    std::string batch, rows, columns, depth;
  };
  struct Factor {
    ValueId id;
    bool transposed;
  };

  Grouping Cheapest(const std::string& left, const std::string& right,
                    const std::string& result) const;
  // As a stack of matrices of `rows` by `columns`, or of their transposes.
  Factor Stacked(const Term& term, const std::string& batch, const std::string& rows,
                 const std::string& columns, bool rather_transposed);
  ValueId Arranged(const Term& term, const std::string& labels);

  GraphBuilder& builder_;
  const Contraction& contraction_;
  std::map<std::pair<ValueId, std::string>, ValueId> copies_;
};

}  // namespace moe::einsum
