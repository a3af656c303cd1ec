#pragma once

// The definition of each op. Its file states what it computes.

#include "ops/defs/op_def.h"

namespace moe::defs {

// Stored in files.
OpDef Add();
OpDef Attention();
OpDef Clamp();
OpDef Embedding();
OpDef EpCombine();
OpDef EpDispatch();
OpDef EpPrepare();
OpDef GroupedGemm();
OpDef Linear();
OpDef RmsNorm();
OpDef Rope();
OpDef Route();
OpDef SigmoidGate();
OpDef Slice();
OpDef Swiglu();

// Made for serving.
OpDef CacheWrite();
OpDef CountLoad();
OpDef LiveCounts();
OpDef LocateRows();
OpDef PagedAttention();
OpDef Sample();
OpDef TakeRows();

// Made for training.
OpDef Adamw();
OpDef AddInto();
OpDef CountChoices();
OpDef CrossEntropy();
OpDef HeadLoss();
OpDef KeepRows();
OpDef LaterOffsets();
OpDef RestoreRows();
OpDef RouterLosses();
OpDef Sgd();
OpDef SumSquares();

// Made by differentiation.
OpDef Accumulate();
OpDef AttentionGrad();
OpDef ClampGrad();
OpDef CrossEntropyGrad();
OpDef EmbeddingGrad();
OpDef EpCombineGrad();
OpDef EpDispatchGrad();
OpDef GroupedBiasGrad();
OpDef GroupedInputGrad();
OpDef GroupedWeightGrad();
OpDef HeadLossGrad();
OpDef LinearBiasGrad();
OpDef LinearInputGrad();
OpDef LinearWeightGrad();
OpDef RmsNormInputGrad();
OpDef RmsNormWeightGrad();
OpDef RopeGrad();
OpDef RouteGrad();
OpDef RouterLossesGrad();
OpDef RoutedBiasGrad();
OpDef RoutedSwigluGrad();
OpDef SigmoidGateGrad();
OpDef SliceGrad();
OpDef SwigluGrad();

// Made for several ranks.
OpDef ClipSequences();
OpDef SpreadOffsets();
OpDef OwnExperts();
OpDef PickRanks();
OpDef PickReplicas();
OpDef ScatterRows();
OpDef SumBlocks();
OpDef SumRows();

// Made by fusion.
OpDef AddRmsNorm();
OpDef AttentionInputs();
OpDef GroupedSwiglu();
OpDef GroupedSwigluGrad();
OpDef KeepingAttention();
OpDef KeepingSwiglu();
OpDef NormedLinear();
OpDef RmsNormGrad();
OpDef RoutedExperts();
OpDef SplitHeads();
OpDef SplitHeadsGrad();

}  // namespace moe::defs
