// Qwen3-MoE: many narrow experts, and a norm on each head of q and k.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  MoeConfig moe =
      ReadExperts(config, "moe_intermediate_size", {.experts = 128, .top_k = 8, .width = 768});
  moe.renormalise = config.Bool("norm_topk_prob", false);
  PlaceExperts(config, moe, config.Int("intermediate_size", 6144), model);
  const int64_t window = config.Bool("use_sliding_window", false) ? ReadWindow(config, 4096) : 0;
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.qk_norm = QkNorm::kEachHead;
    layer.attention.qkv_bias = layer.attention.output_bias = config.Bool("attention_bias", false);
    layer.attention.window = window;
  }
}

}  // namespace

Family Qwen3Moe() {
  return {
      .model_type = "qwen3_moe",
      .architecture = "Qwen3MoeForCausalLM",
      .defaults = {.vocab_size = 151936,
                   .hidden_size = 2048,
                   .num_hidden_layers = 24,
                   .num_attention_heads = 32,
                   .num_key_value_heads = 4,
                   .max_position_embeddings = 32768,
                   .rms_norm_eps = 1e-6},
      .configure = Configure,
  };
}

}  // namespace moe::hub
