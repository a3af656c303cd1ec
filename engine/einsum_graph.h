#pragma once

// The graphs of a DirectEinsum, whose values have the names of its roles.

#include "engine/direct_einsum.h"
#include "graph/einsum/contraction.h"

namespace moe {

// Those that a graph gives. With neither, it gives the product.
struct WantedGradients {
  bool a = false;
  bool b = false;
};

StatusOr<Graph> EinsumGraph(const einsum::Contraction& contraction, DType dtype,
                            WantedGradients wanted);

// With the products in FP8, as those of a layer's experts are: a is their rows, and b their
// weights.
StatusOr<Graph> ScaledEinsumGraph(const einsum::Contraction& contraction, DType dtype,
                                  WantedGradients wanted, const EinsumConfig& config);

// By entry, by operand (a, then the gradient of d), and by expert. Entry 0 is being gathered, and
// the others are past updates from the newest on.
TensorType AmaxHistoryType(const einsum::Contraction& contraction, int64_t updates);

}  // namespace moe
