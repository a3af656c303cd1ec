// y = x / sqrt(mean(x^2) + epsilon) * weight, over each run of as many columns as the weight has:
// the whole row, or one head.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireNormWeight(op[1], op[0].dims[1], op.attributes.Float("epsilon")));
  return {{op[0]}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto x = in[0], weight = in[1], dy = emit.GradientOf(out[0]);
  if (emit.Wants(x)) {
    emit.Contribute(x, emit.Apply("rms_norm_input_grad", {dy, x, weight}, attributes));
  }
  if (emit.Wants(weight)) {
    const Attributes run = {{"length", emit.DimsOf(weight)[0]},
                            {"epsilon", attributes.Float("epsilon")}};
    emit.Contribute(weight, emit.Apply("rms_norm_weight_grad", {dy, x}, run));
  }
  return OkStatus();
}

}  // namespace

OpDef RmsNorm() {
  return {
      .name = "rms_norm",
      .inputs = {{"x", Element::kActivation, 2}, {"weight", Element::kF32, 1}},
      .outputs = {"y"},
      .attributes = {{"epsilon", 1e-6}},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
