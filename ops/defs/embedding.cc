// rows[t] = scale * table[ids[t]]. An id outside the table gives zeros.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  return {{op[0].WithColumns(op.activation, op[1].dims[1])}};
}

Cost Estimate(const Problem& problem) { return {.bytes = 2.0 * problem.outputs[0].bytes()}; }

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const Attributes table = {{"rows", emit.DimsOf(in[1])[0]}, {"scale", attributes.Float("scale")}};
  emit.Contribute(in[1], emit.Apply("embedding_grad", {emit.GradientOf(out[0]), in[0]}, table));
  return OkStatus();
}

}  // namespace

OpDef Embedding() {
  return {
      .name = "embedding",
      .inputs = {{"ids", Element::kI32, 1}, {"table", Element::kWeight, 2}},
      .outputs = {"rows"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
