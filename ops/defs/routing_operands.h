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

// [experts, out], added to each row of an expert's product.
constexpr OperandDef ExpertBiasOperand(std::string_view name) {
  return {.name = name, .element = Element::kF32, .rank = 2, .optional = true, .of_experts = true};
}

}  // namespace moe::defs
