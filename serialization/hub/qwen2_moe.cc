// Qwen1.5-MoE and Qwen2-MoE: a gated shared expert, biases on q, k and v, and windows by layer.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void PlaceWindows(const Config& config, DecoderConfig& model) {
  if (!config.Bool("use_sliding_window", false)) return;
  const int64_t window = ReadWindow(config, 4096);
  const int64_t window_layers = config.Int("max_window_layers", 28, 0);
  const std::vector<std::string> types = config.Strings("layer_types");
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    const bool slides = index < std::ssize(types) ? types[index] == "sliding_attention"
                                                  : index % 2 == 0 && index < window_layers;
    if (slides) model.layers[index].attention.window = window;
  }
}

void Configure(const Config& config, DecoderConfig& model) {
  MoeConfig moe =
      ReadExperts(config, "moe_intermediate_size", {.experts = 60, .top_k = 4, .width = 1408});
  moe.renormalise = config.Bool("norm_topk_prob", false);
  moe.shared_width = config.Int("shared_expert_intermediate_size", 5632);
  moe.shared_gate = true;
  PlaceExperts(config, moe, config.Int("intermediate_size", 5632), model);
  PlaceWindows(config, model);
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.qkv_bias = config.Bool("qkv_bias", true);
  }
}

}  // namespace

Family Qwen2Moe() {
  return {
      .model_type = "qwen2_moe",
      .architecture = "Qwen2MoeForCausalLM",
      .defaults = {.vocab_size = 151936,
                   .hidden_size = 2048,
                   .num_hidden_layers = 24,
                   .num_attention_heads = 16,
                   .num_key_value_heads = 16,
                   .max_position_embeddings = 32768,
                   .rms_norm_eps = 1e-6},
      .configure = Configure,
      .spellings =
          {
              {"moe.shared.gate", {"mlp.shared_expert_gate.weight"}},
              {"moe.shared.w_in",
               {"mlp.shared_expert.gate_proj.weight", "mlp.shared_expert.up_proj.weight"}},
              {"moe.shared.w_out", {"mlp.shared_expert.down_proj.weight"}},
          },
  };
}

}  // namespace moe::hub
