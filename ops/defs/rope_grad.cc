// The gradient of rope's x: rope of dy, by the opposite angles.

#include "ops/defs/ops.h"

namespace moe::defs {

OpDef RopeGrad() {
  OpDef op = Rope();
  op.name = "rope_grad";
  op.derived = true;
  op.inputs[0].name = "dy";
  op.outputs = {"dx"};
  op.gradient = nullptr;
  return op;
}

}  // namespace moe::defs
