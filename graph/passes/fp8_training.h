#pragma once

// Training with the experts' products in FP8. Their nodes are marked first and lowered late, so
// that the passes in between see the usual ops.

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/passes/fp8_recipe.h"

namespace moe {

// The values of the delayed recipe, both f32 [AmaxSlots::width]. No stored graph can have a name
// with a space.
inline constexpr std::string_view kPastAmax = "the past amax";  // An input; 0 where none is known.
inline constexpr std::string_view kSeenAmax = "the seen amax";  // State, which a pass only raises.

// Where each operand has its place in those values. A slot has room for all the experts of a layer,
// and a rank's own come first.
struct AmaxSlots {
  // Each of the experts' weights has a slot for each, in this order. The weights need none
  // themselves: they are known before a step, so they are always scaled by their current amax.
  enum Use : uint8_t {
    kInput,     // Of the forward product.
    kGradient,  // Of its result.
    kFactor,    // By which that is multiplied for the weights' gradient.
    kUses,
  };
  struct Slot {
    ValueId weights;
    int64_t experts;
    int64_t first;
  };

  // The same for a logical graph and for its backward graph, whatever is frozen.
  static AmaxSlots Of(const Graph& graph);
  int64_t FirstOf(ValueId weights, Use use) const;

  std::vector<Slot> slots;  // In the order of their weights' ids.
  int64_t width = 0;
};

// Marks the experts' products of a graph, with or without gradients, before it is sharded. For the
// delayed recipe it adds kPastAmax and kSeenAmax.
Status MarkFp8Training(Graph& graph, Fp8Recipe recipe);

// Replaces each marked product by a scaled one, after the nodes that quantise its operands. The
// column-wise copies get room for `sizes`.
Status LowerFp8Training(Graph& graph, const Sizes& sizes);

}  // namespace moe
