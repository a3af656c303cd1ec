// DeepSeek-V2: latent attention, shared experts, and softmax routing that may be held to groups.

#include "serialization/hub/deepseek.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  if (config.Bool("mlp_bias", false)) config.Refuse("mlp_bias", "MLP biases are not supported");
  if (config.Bool("norm_topk_prob", false)) {
    config.Refuse("norm_topk_prob", "transformers would ignore it in this family; remove the key");
  }
  const DeepSeekDefaults defaults{.moe = {.experts = 64, .width = 1407, .renormalise = false},
                                  .n_shared_experts = 2,
                                  .first_k_dense_replace = 0,
                                  .intermediate_size = 11008};
  MoeConfig moe = ReadSharedAndRouted(config, defaults);
  const std::string method = config.String("topk_method", "greedy");
  if (method == "group_limited_greedy") {
    ReadExpertGroups(config, moe);
  } else if (method != "greedy") {
    config.Reject("topk_method", "greedy or group_limited_greedy");
  }
  PlaceAfterDense(config, defaults, moe, model);
}

}  // namespace

Family DeepSeekV2() {
  return {
      .model_type = "deepseek_v2",
      .architecture = "DeepseekV2ForCausalLM",
      .defaults = {.vocab_size = 102400,
                   .hidden_size = 4096,
                   .num_hidden_layers = 32,
                   .num_attention_heads = 32,
                   .max_position_embeddings = 2048,
                   .rms_norm_eps = 1e-6,
                   .eos_token_id = 2},
      .read_heads = ReadLatentHeads,
      .configure = Configure,
      .spellings = DeepSeekSpellings(),
  };
}

}  // namespace moe::hub
