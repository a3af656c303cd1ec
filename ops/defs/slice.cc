// y = x[:, begin:end]

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t begin = op.attributes.Int("begin");
  const int64_t end = op.attributes.Int("end");
  MOE_REQUIRE(0 <= begin && begin < end && end <= op[0].dims[1], "columns ", begin, " to ", end,
              " are not within ", op[0]);
  return {{op[0].WithColumns(op.activation, end - begin)}};
}

Cost Estimate(const Problem& problem) { return {.bytes = 2.0 * problem.outputs[0].bytes()}; }

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const Attributes place = {{"begin", attributes.Int("begin")}, {"columns", emit.DimsOf(in[0])[1]}};
  emit.Contribute(in[0], emit.Apply("slice_grad", {emit.GradientOf(out[0])}, place));
  return OkStatus();
}

}  // namespace

OpDef Slice() {
  return {
      .name = "slice",
      .inputs = {{"x", Element::kActivation, 2}},
      .outputs = {"y"},
      .attributes = {{"begin", int64_t{0}}, {"end", int64_t{0}}},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
