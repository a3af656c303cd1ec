// OLMoE: q and k are normed over all heads at once, and may be clipped along with v.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  RefuseWindow(config);
  MoeConfig moe =
      ReadExperts(config, "intermediate_size", {.experts = 64, .top_k = 8, .width = 2048});
  moe.renormalise = config.Bool("norm_topk_prob", false);
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.qk_norm = QkNorm::kWholeProjection;
    layer.attention.clip = config.Limit("clip_qkv");
    layer.attention.qkv_bias = layer.attention.output_bias = config.Bool("attention_bias", false);
    layer.moe = moe;
  }
}

}  // namespace

Family Olmoe() {
  return {
      .model_type = "olmoe",
      .architecture = "OlmoeForCausalLM",
      .defaults = {.vocab_size = 50304,
                   .hidden_size = 2048,
                   .num_hidden_layers = 16,
                   .num_attention_heads = 16,
                   .max_position_embeddings = 4096,
                   .rms_norm_eps = 1e-5,
                   .eos_token_id = 50279,
                   .pad_token_id = 1},
      .configure = Configure,
  };
}

}  // namespace moe::hub
