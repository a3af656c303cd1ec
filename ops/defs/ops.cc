#include "ops/defs/ops.h"

namespace moe {

std::span<const OpDef> AllOps() {
  static const auto* const ops = new std::vector<OpDef>{
      defs::Add(),
      defs::AddRmsNorm(),
      defs::Attention(),
      defs::AttentionInputs(),
      defs::CacheWrite(),
      defs::Clamp(),
      defs::ClipSequences(),
      defs::CountLoad(),
      defs::Embedding(),
      defs::EpCombine(),
      defs::EpDispatch(),
      defs::EpPrepare(),
      defs::GroupedGemm(),
      defs::GroupedSwiglu(),
      defs::Linear(),
      defs::OwnExperts(),
      defs::PagedAttention(),
      defs::PickRanks(),
      defs::RmsNorm(),
      defs::Rope(),
      defs::Route(),
      defs::RoutedExperts(),
      defs::Sample(),
      defs::ScatterRows(),
      defs::SigmoidGate(),
      defs::Slice(),
      defs::SumBlocks(),
      defs::SumRows(),
      defs::Swiglu(),
      defs::TakeRows(),
      defs::EpCombineGrad(),
      defs::EpDispatchGrad(),
      defs::GroupedInputGrad(),
      defs::GroupedWeightGrad(),
      defs::LinearInputGrad(),
      defs::LinearWeightGrad(),
      defs::RouteGrad(),
      defs::RoutedSwigluGrad(),
      defs::SigmoidGateGrad(),
      defs::SwigluGrad(),
  };
  return *ops;
}

}  // namespace moe
