#include "serialization/hub/deepseek.h"

#include <cmath>

#include "ops/defs/latent/layout.h"
#include "ops/defs/routing.h"
#include "serialization/hub/rope.h"

namespace moe::hub {
namespace {

// For a key that transformers ignores, and that DeepSeek's own code would obey.
void RequireMethod(const Config& config, std::string_view key, std::string_view only) {
  if (config.String(key, only) != only) config.Refuse(key, Cat("this family has only ", only));
}

}  // namespace

AttentionConfig ReadLatentHeads(const Config& config, const Defaults& defaults) {
  const int64_t heads = config.Int("num_attention_heads", defaults.num_attention_heads);
  if (config.Int("num_key_value_heads", heads) != heads) {
    config.Reject("num_key_value_heads", Cat(heads, ", as num_attention_heads is"));
  }
  const int64_t rotated = config.Int("qk_rope_head_dim", 64, 2, kMaxHeadSize - 2);
  if (rotated % 2 != 0) config.Reject("qk_rope_head_dim", "an even number");
  const int64_t head_size = rotated + config.Int("qk_nope_head_dim", 128);
  if (head_size > kMaxHeadSize) {
    config.Reject("qk_nope_head_dim", Cat("at most ", kMaxHeadSize, " with qk_rope_head_dim"));
  }
  const int64_t value_size = config.Int("v_head_dim", 128);
  if (value_size > head_size) {
    config.Reject("v_head_dim", Cat("at most the ", head_size, " columns of a query's head"));
  }
  const bool biased = config.Bool("attention_bias", false);
  return {
      .heads = heads,
      .kv_heads = heads,
      .head_size = head_size,
      .scale = ReadSoftmaxGrowth(config) / std::sqrt(head_size),
      .qkv_bias = biased,
      .output_bias = biased,
      .rotated = rotated,
      .interleaved = true,
      // The latents' norms keep their default epsilon, whatever rms_norm_eps says.
      .latent = {.rank = config.Int("kv_lora_rank", 512, 1, kMaxLatentRank),
                 .query_rank = config.IsNull("q_lora_rank") ? 0 : config.Int("q_lora_rank", 1536),
                 .value_size = value_size}};
}

MoeConfig ReadSharedAndRouted(const Config& config, const DeepSeekDefaults& defaults) {
  MoeConfig moe = defaults.moe;
  if (moe.top_k == 0 && !config.Has("num_experts_per_tok")) {
    config.Reject("num_experts_per_tok", "a whole number, since this family has no default");
  }
  const int64_t experts = moe.experts = config.Int("n_routed_experts", moe.experts, 1, kMaxExperts);
  moe = ReadExperts(config, "moe_intermediate_size", moe);
  if (config.Has("n_routed_experts") && moe.experts != experts) {
    config.Reject("n_routed_experts", Cat(moe.experts, ", as the other count of experts is"));
  }
  RequireMethod(config, "scoring_func", moe.score);
  moe.scale = config.Positive("routed_scaling_factor", moe.scale);
  moe.shared_width =
      moe.width * config.Int("n_shared_experts", defaults.n_shared_experts, 1, kMaxExperts);
  return moe;
}

void ReadExpertGroups(const Config& config, MoeConfig& moe) {
  moe.groups = config.Int("n_group", moe.groups, 1, kMaxExpertGroups);
  moe.top_groups = config.Int("topk_group", moe.top_groups);
  const int64_t each = moe.experts / moe.groups;
  if (moe.experts % moe.groups != 0) {
    config.Reject("n_group", Cat("a divisor of the ", moe.experts, " experts"));
  }
  if (moe.top_groups > moe.groups) {
    config.Reject("topk_group", Cat("at most the ", moe.groups, " groups"));
  } else if (moe.top_k > moe.top_groups * each) {
    config.Reject("num_experts_per_tok",
                  Cat("at most the ", moe.top_groups * each, " experts of the chosen groups"));
  }
}

MoeConfig ReadSigmoidExperts(const Config& config, const DeepSeekDefaults& defaults) {
  DeepSeekDefaults sigmoid = defaults;
  sigmoid.moe.score = "sigmoid";
  MoeConfig moe = ReadSharedAndRouted(config, sigmoid);
  RequireMethod(config, "topk_method", "noaux_tc");
  moe.renormalise = config.Bool("norm_topk_prob", !config.IsNull("norm_topk_prob"));
  moe.choice_bias = true;
  moe.group_score = "best_two";
  ReadExpertGroups(config, moe);
  if (moe.experts < 2 * moe.groups) config.Reject("n_group", "groups of at least two experts");
  return moe;
}

void PlaceAfterDense(const Config& config, const DeepSeekDefaults& defaults, const MoeConfig& moe,
                     DecoderConfig& model) {
  RefuseWindow(config);
  if (config.Int("moe_layer_freq", 1) != 1) config.Refuse("moe_layer_freq", "only 1 is supported");
  const int64_t dense = config.Int("first_k_dense_replace", defaults.first_k_dense_replace, 0);
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    if (index < dense) {
      model.layers[index].mlp_width = config.Int("intermediate_size", defaults.intermediate_size);
    } else {
      model.layers[index].moe = moe;
    }
  }
}

std::vector<Spelling> DeepSeekSpellings() {
  return {
      {"attention.q", {"self_attn.q_proj.weight"}},
      {"attention.q_down", {"self_attn.q_a_proj.weight"}},
      {"attention.q_down_bias", {"self_attn.q_a_proj.bias"}},
      {"attention.q_down_norm", {"self_attn.q_a_layernorm.weight"}},
      {"attention.q_up", {"self_attn.q_b_proj.weight"}},
      {"attention.kv_down", {"self_attn.kv_a_proj_with_mqa.weight"}},
      {"attention.kv_down_bias", {"self_attn.kv_a_proj_with_mqa.bias"}},
      {"attention.kv_down_norm", {"self_attn.kv_a_layernorm.weight"}},
      {"attention.kv_up", {"self_attn.kv_b_proj.weight"}},
      {"moe.choice_bias", {"mlp.gate.e_score_correction_bias"}},
      {"moe.shared.w_in",
       {"mlp.shared_experts.gate_proj.weight", "mlp.shared_experts.up_proj.weight"}},
      {"moe.shared.w_out", {"mlp.shared_experts.down_proj.weight"}},
  };
}

}  // namespace moe::hub
