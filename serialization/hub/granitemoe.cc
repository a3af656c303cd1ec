// IBM Granite MoE: fused experts, and a multiplier on the embedding, scores, branches and logits.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

void Configure(const Config& config, DecoderConfig& model) {
  RefuseWindow(config);
  model.embedding_scale = config.Float("embedding_multiplier", 1);
  model.residual_scale = config.Float("residual_multiplier", 1);
  model.logit_scale = 1 / config.Positive("logits_scaling", 1);
  // A softmax over the chosen logits is the renormalised softmax over all.
  const MoeConfig moe = ReadExperts(
      config, "intermediate_size", {.experts = 8, .top_k = 2, .width = 11008, .renormalise = true});
  for (DecoderLayerConfig& layer : model.layers) {
    layer.attention.scale = config.Positive("attention_multiplier", 1);
    layer.attention.qkv_bias = layer.attention.output_bias = config.Bool("attention_bias", false);
    layer.moe = moe;
  }
}

}  // namespace

Family GraniteMoe() {
  return {
      .model_type = "granitemoe",
      .architecture = "GraniteMoeForCausalLM",
      .defaults = {.vocab_size = 32000,
                   .hidden_size = 4096,
                   .num_hidden_layers = 32,
                   .num_attention_heads = 32,
                   .max_position_embeddings = 2048,
                   .rms_norm_eps = 1e-6,
                   .eos_token_id = 2},
      .configure = Configure,
      .spellings =
          {
              {"moe.router", {"block_sparse_moe.router.layer.weight"}},
              {"moe.router", {"block_sparse_moe.router.weight"}},
              {"moe.w_in", {"block_sparse_moe.input_linear.weight"}},
              {"moe.w_in", {"block_sparse_moe.experts.gate_up_proj"}},
              {"moe.w_out", {"block_sparse_moe.output_linear.weight"}},
              {"moe.w_out", {"block_sparse_moe.experts.down_proj"}},
          },
  };
}

}  // namespace moe::hub
