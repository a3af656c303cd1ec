// Brings the gradient x of ep_combine's result to the experts: rows[r] = x[sources[r]], for the
// rows in use. The mixing weights are left to routed_swiglu_grad, so this moves what ep_dispatch
// moves.

#include "ops/defs/ops.h"

namespace moe::defs {

OpDef EpCombineGrad() {
  OpDef op = EpDispatch();
  op.name = "ep_combine_grad";
  op.derived = true;
  return op;
}

}  // namespace moe::defs
