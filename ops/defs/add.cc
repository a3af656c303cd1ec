// sum = a + scale * b

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0] == op[1], "a is ", op[0], " but b is ", op[1]);
  return {{op[0]}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dy = emit.GradientOf(out[0]);
  const double scale = attributes.Float("scale");
  emit.Contribute(in[0], dy);
  if (!emit.Wants(in[1])) return OkStatus();
  // scale * dy, as dy + (scale - 1) * dy.
  emit.Contribute(in[1], scale == 1 ? dy : emit.Apply("add", {dy, dy}, {{"scale", scale - 1}}));
  return OkStatus();
}

}  // namespace

OpDef Add() {
  return {
      .name = "add",
      .inputs = {{"a", Element::kActivation, kAnyRank}, {"b", Element::kActivation, kAnyRank}},
      .outputs = {"sum"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
