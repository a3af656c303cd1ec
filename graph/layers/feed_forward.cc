#include "graph/layers/feed_forward.h"

namespace moe {
namespace {

ValueId RoutedExperts(GraphBuilder& b, const std::string& prefix, ValueId x,
                      const MoeConfig& config) {
  const int64_t hidden = b.Columns(x);
  const ValueId router = b.Parameter(prefix + "router", {config.experts, hidden});
  const ValueId w_in = b.Parameter(prefix + "w_in", {config.experts, 2 * config.width, hidden});
  const ValueId w_out = b.Parameter(prefix + "w_out", {config.experts, hidden, config.width});
  const auto bias = [&](const char* name, const Dims& dims) {
    return config.biased ? b.Parameter(prefix + name, dims) : kAbsent;
  };
  const ValueId logit_bias = bias("logit_bias", {config.experts});
  const ValueId in_bias = bias("w_in_bias", {config.experts, 2 * config.width});
  const ValueId out_bias = bias("w_out_bias", {config.experts, hidden});

  const ValueId logits = b.Apply("linear", {x, router, logit_bias}, {{"f32_output", true}});
  const ValueId choice_bias =
      config.choice_bias ? b.Parameter(prefix + "choice_bias", {config.experts}) : kAbsent;
  const auto routing = b.ApplyAll("route", {logits, choice_bias},
                                  {{"top_k", config.top_k},
                                   {"score", config.score},
                                   {"renormalise", config.renormalise},
                                   {"scale", config.scale},
                                   {"groups", config.groups},
                                   {"top_groups", config.top_groups},
                                   {"group_score", config.group_score}});
  const auto handle = b.ApplyAll("ep_prepare", {routing[0]}, {{"experts", config.experts}});
  const ValueId offsets = handle[0];
  const ValueId places = handle[2];

  ValueId rows = b.Apply("ep_dispatch", {x, offsets, handle[1], places});
  rows = b.Apply("grouped_gemm", {rows, w_in, offsets, in_bias});
  rows = b.Apply("swiglu", {rows}, config.glu);
  rows = b.Apply("grouped_gemm", {rows, w_out, offsets, out_bias});
  return b.Apply("ep_combine", {rows, routing[1], places});
}

}  // namespace

ValueId Mlp(GraphBuilder& b, const std::string& prefix, ValueId x, int64_t width) {
  const int64_t hidden = b.Columns(x);
  const ValueId w_in = b.Parameter(prefix + "w_in", {2 * width, hidden});
  const ValueId w_out = b.Parameter(prefix + "w_out", {hidden, width});
  return b.Apply("linear", {b.Apply("swiglu", {b.Apply("linear", {x, w_in})}), w_out});
}

ValueId Moe(GraphBuilder& b, const std::string& prefix, ValueId x, const MoeConfig& config) {
  const ValueId routed = RoutedExperts(b, prefix, x, config);
  if (config.shared_width == 0) return routed;

  ValueId shared = Mlp(b, prefix + "shared.", x, config.shared_width);
  if (config.shared_gate) {
    const ValueId weight = b.Parameter(prefix + "shared.gate", {1, b.Columns(x)});
    const ValueId gate = b.Apply("linear", {x, weight}, {{"f32_output", true}});
    shared = b.Apply("sigmoid_gate", {shared, gate});
  }
  return b.Apply("add", {routed, shared});
}

StatusOr<Graph> BuildMoeLayer(int64_t hidden, const MoeConfig& config) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, hidden}, Symbol::kTokens});
  b.Output("y", Moe(b, "", x, config));
  return std::move(b).Finish();
}

}  // namespace moe
