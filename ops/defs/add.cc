// sum = a + scale * b

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0] == op[1], "a is ", op[0], " but b is ", op[1]);
  return {{op[0]}};
}

}  // namespace

OpDef Add() {
  return {
      .name = "add",
      .inputs = {{"a", Element::kActivation, 2}, {"b", Element::kActivation, 2}},
      .outputs = {"sum"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
