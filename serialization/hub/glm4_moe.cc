// GLM-4.5 and its successors: DeepSeek-V3's experts, and plain attention that turns half a head.

#include "serialization/hub/deepseek.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  const DeepSeekDefaults defaults{.moe = {.experts = 128, .top_k = 8, .width = 1408},
                                  .n_shared_experts = 1,
                                  .first_k_dense_replace = 1,
                                  .intermediate_size = 10944};
  PlaceAfterDense(config, defaults, ReadSigmoidExperts(config, defaults), model);
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.qkv_bias = config.Bool("attention_bias", false);
    if (config.Bool("use_qk_norm", false)) layer.attention.qk_norm = QkNorm::kEachHead;
  }
}

}  // namespace

Family Glm4Moe() {
  return {
      .model_type = "glm4_moe",
      .architecture = "Glm4MoeForCausalLM",
      .defaults = {.vocab_size = 151552,
                   .hidden_size = 4096,
                   .num_hidden_layers = 46,
                   .num_attention_heads = 96,
                   .num_key_value_heads = 8,
                   .max_position_embeddings = 131072,
                   .rms_norm_eps = 1e-5,
                   .partial_rotary_factor = 0.5,
                   .num_nextn_predict_layers = 1},
      .configure = Configure,
      .spellings = DeepSeekSpellings(),
  };
}

}  // namespace moe::hub
