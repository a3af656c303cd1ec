#include "ops/defs/fp8/ops.h"

namespace moe::defs {

std::vector<OpDef> WithFp8Ops(std::vector<OpDef> ops) {
  ops.insert(ops.end(),
             {ExpertAmax(), QuantiseColumns(), QuantiseRows(), QuantiseWeights(), RouteQuantise(),
              ScaledDispatch(), ScaledGemm(), ScaledRoutedExperts(), ScaledScatterRows(),
              ScaledSwiglu(), ScaledWeightGrad(), ScalesFromAmax()});
  return ops;
}

}  // namespace moe::defs
