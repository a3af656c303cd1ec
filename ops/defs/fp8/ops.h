#pragma once

// The ops on quantised matrices. scaling.h has the rule that they share.

#include "ops/defs/op_def.h"

namespace moe::defs {

// Quantisers.
OpDef QuantiseColumns();
OpDef QuantiseRows();
OpDef QuantiseWeights();

// One scale for each expert.
OpDef ExpertAmax();
OpDef ScalesFromAmax();

// Moves of quantised rows.
OpDef ScaledDispatch();
OpDef ScaledScatterRows();

// Products.
OpDef ScaledGemm();
OpDef ScaledWeightGrad();

// Made by fusion.
OpDef RouteQuantise();
OpDef ScaledRoutedExperts();
OpDef ScaledSwiglu();

}  // namespace moe::defs
