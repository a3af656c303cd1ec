// Llama, and the dense models that share its layout.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  RefuseWindow(config);
  if (config.Bool("mlp_bias", false)) config.Refuse("mlp_bias", "MLP biases are not supported");
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = config.Bool("attention_bias", false);
    layer.mlp_width = config.Int("intermediate_size", 11008);
  }
}

}  // namespace

Family Llama() {
  return {
      .model_type = "llama",
      .architecture = "LlamaForCausalLM",
      .defaults = {.vocab_size = 32000,
                   .hidden_size = 4096,
                   .num_hidden_layers = 32,
                   .num_attention_heads = 32,
                   .max_position_embeddings = 2048,
                   .rms_norm_eps = 1e-6,
                   .eos_token_id = 2},
      .configure = Configure,
  };
}

}  // namespace moe::hub
