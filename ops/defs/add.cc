// sum = a + scale * b

#include <cmath>

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0] == op[1], "a is ", op[0], " but b is ", op[1]);
  return {{op[0]}};
}

// scale * dy, as dy + (scale - 1) * dy. In f32 that difference would lose the digits of a small
// scale, which therefore starts from dy - dy.
Emitter::Id Scaled(Emitter& emit, Emitter::Id dy, double scale) {
  constexpr double kSmallScale = 1.0 / 64;
  if (scale == 1) return dy;
  if (std::abs(scale) >= kSmallScale) return emit.Apply("add", {dy, dy}, {{"scale", scale - 1}});
  const auto zeros = emit.Apply("add", {dy, dy}, {{"scale", -1.0}});
  return emit.Apply("add", {zeros, dy}, {{"scale", scale}});
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dy = emit.GradientOf(out[0]);
  emit.Contribute(in[0], dy);
  if (emit.Wants(in[1])) emit.Contribute(in[1], Scaled(emit, dy, attributes.Float("scale")));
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
