// DeepSeek-V3 and R1: latent attention, and sigmoid routing in groups with a bias for the choice.

#include "serialization/hub/deepseek.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  const DeepSeekDefaults defaults{
      .moe =
          {.experts = 256, .top_k = 8, .width = 2048, .scale = 2.5, .groups = 8, .top_groups = 4},
      .n_shared_experts = 1,
      .first_k_dense_replace = 3,
      .intermediate_size = 18432};
  PlaceAfterDense(config, defaults, ReadSigmoidExperts(config, defaults), model);
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.interleaved = config.Bool("rope_interleave", !config.IsNull("rope_interleave"));
  }
}

}  // namespace

Family DeepSeekV3() {
  return {
      .model_type = "deepseek_v3",
      .architecture = "DeepseekV3ForCausalLM",
      .defaults = {.vocab_size = 129280,
                   .hidden_size = 7168,
                   .num_hidden_layers = 61,
                   .num_attention_heads = 128,
                   .max_position_embeddings = 4096,
                   .rms_norm_eps = 1e-6,
                   .eos_token_id = 1,
                   .num_nextn_predict_layers = 1},
      .read_heads = ReadLatentHeads,
      .configure = Configure,
      .spellings = DeepSeekSpellings(),
  };
}

}  // namespace moe::hub
