#include "graph/layers/decoder.h"

namespace moe {

StatusOr<Graph> BuildDecoder(const DecoderConfig& config) {
  MOE_REQUIRE(!config.layers.empty(), "a decoder needs at least one layer");
  GraphBuilder b;
  const auto norm = [&](const std::string& name, ValueId x) {
    return b.Apply("rms_norm", {x, b.Parameter(name, {config.hidden})},
                   {{"epsilon", config.epsilon}});
  };
  const auto residual = [&](ValueId x, ValueId branch) {
    return b.Apply("add", {x, branch}, {{"scale", config.residual_scale}});
  };

  const TensorType each_token{DType::kI32, {1}, Symbol::kTokens};
  const ValueId ids = b.Input("input_ids", each_token);
  const Rotation rotation{
      b.Input("positions", each_token),
      b.Parameter("rope_frequencies", {config.layers[0].attention.RotatedColumns() / 2})};
  const ValueId table = b.Parameter("embedding", {config.vocabulary, config.hidden});

  ValueId x = b.Apply("embedding", {ids, table}, {{"scale", config.embedding_scale}});
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const DecoderLayerConfig& layer = config.layers[index];
    const std::string prefix = Cat("layers.", index, ".");
    ValueId normed = norm(prefix + "attention_norm", x);
    const std::string attention = prefix + "attention.";
    x = residual(
        x, layer.attention.latent.rank > 0
               ? LatentAttention(b, attention, normed, rotation, layer.attention)
               : SelfAttention(b, attention, normed, rotation, layer.attention, config.epsilon));
    normed = norm(prefix + "ffn_norm", x);
    x = residual(x, layer.moe.experts > 0 ? Moe(b, prefix + "moe.", normed, layer.moe)
                                          : Mlp(b, prefix + "mlp.", normed, layer.mlp_width));
  }
  x = norm("final_norm", x);

  const ValueId head =
      config.tied_head ? table : b.Parameter("head", {config.vocabulary, config.hidden});
  b.Output("logits",
           b.Apply("linear", {x, head}, {{"scale", config.logit_scale}, {"f32_output", true}}));
  return std::move(b).Finish();
}

}  // namespace moe
