#pragma once

// The experts' products with packed weights (see packing.h). Activations keep the compute type.

#include "ops/defs/op_def.h"
#include "ops/defs/packed/packing.h"

namespace moe::defs {

OpDef PackedGemm();

// Made by fusion.
OpDef PackedRoutedExperts();
OpDef PackedSwiglu();

// The types of the codes and of the scales, for weights whose last axis is whole groups.
struct PackedTypes {
  TensorType codes, scales;
};
PackedTypes PackedTypesOf(Packing packing, const Dims& weights);
Status RequirePackable(Packing packing, const Dims& weights);

}  // namespace moe::defs
