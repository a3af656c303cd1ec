#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace moe {

// "grad.NAME"
std::string GradientName(std::string_view name);

// Appends the backward pass to a logical graph, by reverse mode. The gradients of the outputs
// become inputs, and those of the inputs and parameters become outputs, all named by GradientName.
// Those of parameters stay f32 in any precision. What only steers a choice has none.
//
// An input or parameter for which `frozen` holds gets no gradient, and causes no work. An op that a
// gradient would have to pass through, and that has none, is refused by name; after an error the
// graph is as it was.
Status Differentiate(Graph& graph, const std::function<bool(const Value&)>& frozen = nullptr);

}  // namespace moe
