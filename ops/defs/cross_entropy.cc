// The language-model loss. A row counts if its target is one of the logits' columns, so any other
// value, such as -100, masks it.
//   log_sums[t] = log(sum(exp(logits[t]))), or 0 for a row that does not count
//   loss = the sum of log_sums[t] - logits[t, targets[t]] over the rows that count / max(count, 1)
// `count` is the number of rows that count in the whole batch, of which these may be a part: then
// the losses of the parts add up to the batch's mean, and so do their gradients.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("targets", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireVector("count", op[2], 1));
  return std::vector{TensorType{DType::kF32, {1}}, op[0].WithColumns(DType::kF32, 1)};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (emit.GradientOf(out[1]) != Emitter::kNone) return Unsupported("log_sums has none");
  emit.Contribute(in[0], emit.Apply("cross_entropy_grad",
                                    {emit.GradientOf(out[0]), out[1], in[0], in[1], in[2]}));
  return OkStatus();
}

}  // namespace

OpDef CrossEntropy() {
  return {
      .name = "cross_entropy",
      .derived = true,
      .inputs =
          {
              {"logits", Element::kF32, 2},
              {"targets", Element::kI32, 1},
              {"count", Element::kI32, 1},
          },
      .outputs = {"loss", "log_sums"},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
