#pragma once

#include <functional>

#include "graph/graph.h"

namespace moe {

// Turns a logical graph into one that computes in `activation`. Each matrix of weights takes the
// type that `weight_type` gives for it; what an op declares f32 (norms, biases, logits, mixing
// weights) stays so.
Status SetPrecision(Graph& graph, DType activation,
                    const std::function<DType(const Value&)>& weight_type);

}  // namespace moe
