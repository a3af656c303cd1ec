// Brings the experts' rows back: y[t] = sum over k of weights[t, k] * rows[places[t, k]], in f32
// and in the order of k. A slot without a row adds nothing.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& places = op[2];
  MOE_REQUIRE(op[1].SameRows(places) && op[1].dims == places.dims, "weights are ", op[1],
              " but places are ", places);
  MOE_RETURN_IF_ERROR(RequireRowForEachPlace("rows", op[0], places));
  return {{places.WithColumns(op.activation, op[0].dims[1])}};
}

// Every row of the result is written, in use or not.
Cost Estimate(const Problem& problem) {
  return {.bytes = problem.occupancy * problem.inputs[0].bytes() + problem.outputs[0].bytes()};
}

// Takes ep_dispatch, grouped_gemm, swiglu, grouped_gemm and this op as one unit, of which only x,
// the pre-activation and the routing are kept. The weights' gradients come last: nothing waits for
// them, so they can run while ep_dispatch_grad moves rows between ranks.
Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto mixing = in[1], places = in[2];
  const auto down = emit.Producer(in[0], "grouped_gemm");
  const auto swiglu = down ? emit.Producer(down->inputs[0], "swiglu") : std::nullopt;
  const auto up = swiglu ? emit.Producer(swiglu->inputs[0], "grouped_gemm") : std::nullopt;
  const auto dispatch = up ? emit.Producer(up->inputs[0], "ep_dispatch") : std::nullopt;
  if (!dispatch || dispatch->inputs[3] != places || dispatch->inputs[1] != up->inputs[2] ||
      dispatch->inputs[1] != down->inputs[2]) {
    return Unsupported(
        "its rows must come from ep_dispatch, grouped_gemm, swiglu and "
        "grouped_gemm, all on one routing");
  }
  const auto x = dispatch->inputs[0], offsets = dispatch->inputs[1], sources = dispatch->inputs[2];
  const auto w_in = up->inputs[1], w_out = down->inputs[1];
  const auto in_bias = up->inputs[3], out_bias = down->inputs[3];

  const auto dy =
      emit.Apply("ep_combine_grad", {emit.GradientOf(out[0]), offsets, sources, places});
  const auto g = emit.Apply("grouped_input_grad", {dy, w_out, offsets});
  const auto middle =
      emit.ApplyAll("routed_swiglu_grad", {g, up->outputs[0], mixing, offsets, sources, places},
                    swiglu->attributes);
  const auto dh = middle[0], weighted = middle[1];
  auto row_scalars = middle[2], row_weights = Emitter::kNone;
  if (out_bias != Emitter::kNone) {
    const auto of_rows =
        emit.ApplyAll("routed_bias_grad", {dy, out_bias, mixing, offsets, places, row_scalars}, {});
    row_scalars = of_rows[0];
    row_weights = of_rows[1];
  }
  std::vector<Emitter::Id> returned(2, Emitter::kNone);
  if (emit.Wants(x) || emit.Wants(mixing)) {
    const auto dx = emit.Apply("grouped_input_grad", {dh, w_in, offsets});
    returned = emit.ApplyAll("ep_dispatch_grad", {dx, row_scalars, places}, {});
  }
  if (emit.Wants(out_bias)) {
    emit.Contribute(out_bias, emit.Apply("grouped_bias_grad", {dy, offsets, row_weights}));
  }
  if (emit.Wants(in_bias)) emit.Contribute(in_bias, emit.Apply("grouped_bias_grad", {dh, offsets}));
  if (emit.Wants(w_out)) {
    emit.Contribute(w_out, emit.Apply("grouped_weight_grad", {dy, weighted, offsets}));
  }
  if (emit.Wants(w_in)) {
    const auto rows = emit.Apply("ep_dispatch", dispatch->inputs);
    emit.Contribute(w_in, emit.Apply("grouped_weight_grad", {dh, rows, offsets}));
  }
  emit.Contribute(x, returned[0]);
  emit.Contribute(mixing, returned[1]);
  return OkStatus();
}

}  // namespace

OpDef EpCombine() {
  return {
      .name = "ep_combine",
      .inputs =
          {
              {"rows", Element::kActivation, 2},
              {"weights", Element::kF32, 2},
              kPlacesOperand,
          },
      .outputs = {"y"},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
