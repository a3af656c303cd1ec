// Mixtral: a few wide experts, whose gate, down and up projections are named w1, w2 and w3.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  const MoeConfig moe = ReadExperts(
      config, "intermediate_size", {.experts = 8, .top_k = 2, .width = 14336, .renormalise = true});
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.window = ReadWindow(config, 0);
    layer.moe = moe;
  }
}

}  // namespace

Family Mixtral() {
  return {
      .model_type = "mixtral",
      .architecture = "MixtralForCausalLM",
      .defaults = {.vocab_size = 32000,
                   .hidden_size = 4096,
                   .num_hidden_layers = 32,
                   .num_attention_heads = 32,
                   .num_key_value_heads = 8,
                   .max_position_embeddings = 131072,
                   .rms_norm_eps = 1e-5,
                   .rope_theta = 1e6,
                   .eos_token_id = 2},
      .configure = Configure,
      .spellings =
          {
              {"moe.router", {"block_sparse_moe.gate.weight"}},
              {"moe.w_in",
               {"block_sparse_moe.experts.*.w1.weight", "block_sparse_moe.experts.*.w3.weight"}},
              {"moe.w_in", {"block_sparse_moe.experts.gate_up_proj"}},
              {"moe.w_in", {"mlp.experts.*.w1.weight", "mlp.experts.*.w3.weight"}},
              {"moe.w_out", {"block_sparse_moe.experts.*.w2.weight"}},
              {"moe.w_out", {"block_sparse_moe.experts.down_proj"}},
              {"moe.w_out", {"mlp.experts.*.w2.weight"}},
          },
  };
}

}  // namespace moe::hub
