// OpenAI's gpt-oss: biases everywhere, a clamped GLU, attention sinks and windows by layer.

#include "serialization/hub/family.h"

namespace moe::hub {
namespace {

// Constants in transformers, whatever hidden_act says.
constexpr double kLimit = 7;
constexpr double kSlope = 1.702;

void Configure(const Config& config, DecoderConfig& model) {
  // Its MXFP4 experts follow this key, and its dense ones do not.
  if (config.Float("swiglu_limit", kLimit) != kLimit) {
    config.Refuse("swiglu_limit", "only 7 is supported");
  }
  // A softmax over the chosen logits is the renormalised softmax over all.
  MoeConfig moe = ReadExperts(config, "intermediate_size",
                              {.experts = 128, .top_k = 4, .width = 2880, .renormalise = true});
  moe.biased = true;
  moe.glu = {{"limit", kLimit}, {"slope", kSlope}, {"shift", 1.0}};

  const int64_t window = ReadWindow(config, 128);
  const std::vector<std::string> types = config.Strings("layer_types");
  for (size_t index = 0; index < model.layers.size(); ++index) {
    const bool slides = index < types.size() ? types[index] == "sliding_attention" : index % 2 == 0;
    if (slides && window == 0) config.Reject("sliding_window", "a length for the sliding layers");
    AttentionConfig& attention = model.layers[index].attention;
    attention.window = slides ? window : 0;
    attention.qkv_bias = attention.output_bias = config.Bool("attention_bias", true);
    attention.sinks = true;
    model.layers[index].moe = moe;
  }
}

Spelling OfAllExperts(std::string_view parameter, std::string_view tensor, Order order) {
  return {.parameter = parameter, .tensors = {tensor}, .order = order};
}

}  // namespace

Family GptOss() {
  return {
      .model_type = "gpt_oss",
      .architecture = "GptOssForCausalLM",
      .defaults = {.vocab_size = 201088,
                   .hidden_size = 2880,
                   .num_hidden_layers = 36,
                   .num_attention_heads = 64,
                   .num_key_value_heads = 8,
                   .max_position_embeddings = 131072,
                   .rms_norm_eps = 1e-5,
                   .rope_theta = 150000,
                   .head_dim = 64,
                   .rope_parameters = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                                          "original_max_position_embeddings": 4096})"},
      .configure = Configure,
      .spellings =
          {
              {"attention.sinks", {"self_attn.sinks"}},
              {"moe.router", {"mlp.router.weight"}},
              {"moe.logit_bias", {"mlp.router.bias"}},
              OfAllExperts("moe.w_in", "mlp.experts.gate_up_proj",
                           {.interleaved = true, .transposed = true}),
              OfAllExperts("moe.w_in_bias", "mlp.experts.gate_up_proj_bias", {.interleaved = true}),
              OfAllExperts("moe.w_out", "mlp.experts.down_proj", {.transposed = true}),
              {"moe.w_out_bias", {"mlp.experts.down_proj_bias"}},
          },
  };
}

}  // namespace moe::hub
