#pragma once

#include "ops/defs/op_def.h"

namespace moe::defs {

// The results of ep_prepare, as the operands of the ops that follow a routing.
inline constexpr OperandDef kOffsetsOperand = {
    .name = "offsets", .element = Element::kI32, .rank = 1, .routing_handle = true};
inline constexpr OperandDef kSourcesOperand = {
    .name = "sources", .element = Element::kI32, .rank = 1, .routing_handle = true};
inline constexpr OperandDef kPlacesOperand = {
    .name = "places", .element = Element::kI32, .rank = 2, .routing_handle = true};
// Of a product that can gather its rows as it loads them.
inline constexpr OperandDef kOptionalSourcesOperand = {.name = "sources",
                                                       .element = Element::kI32,
                                                       .rank = 1,
                                                       .optional = true,
                                                       .routing_handle = true};

}  // namespace moe::defs
