#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/layers/decoder.h"
#include "serialization/hub/config.h"
#include "serialization/hub/tensor_names.h"

namespace moe::hub {

// What transformers assumes for the keys that every family has.
struct Defaults {
  int64_t vocab_size;
  int64_t hidden_size;
  int64_t num_hidden_layers;
  int64_t num_attention_heads;
  std::optional<int64_t> num_key_value_heads;  // Otherwise one for each query head.
  int64_t max_position_embeddings;
  double rms_norm_eps;
  double rope_theta = 10000;
  std::optional<int64_t> eos_token_id;
  std::optional<int64_t> pad_token_id;
  std::optional<int64_t> head_dim;   // Otherwise hidden_size over the heads.
  std::string_view rope_parameters;  // In JSON, for a config that has none.
  // These two only in a family that reads them.
  std::optional<double> partial_rotary_factor;
  std::optional<int64_t> num_nextn_predict_layers;
};

// How one model_type of transformers becomes a graph.
struct Family {
  std::string_view model_type;
  std::string_view architecture;  // Its class with a language model's head.
  Defaults defaults;
  // For heads that head_dim and num_key_value_heads do not describe.
  AttentionConfig (*read_heads)(const Config& config, const Defaults& defaults) = nullptr;
  // Adds the family's own settings to a model that already has its sizes, layers and heads.
  void (*configure)(const Config& config, DecoderConfig& model);
  // The tensors that it names otherwise than CommonSpellings(), which it falls back on.
  std::vector<Spelling> spellings;
};

// In order of name.
std::span<const Family> AllFamilies();

Family DeepSeekV2();
Family DeepSeekV3();
Family Glm4Moe();
Family GptOss();
Family GraniteMoe();
Family Llama();
Family Mixtral();
Family Olmoe();
Family Qwen2Moe();
Family Qwen3Moe();

// Settings that several families share.

// `defaults`, with the config's count of experts and top_k, and the width that `width_key` gives.
MoeConfig ReadExperts(const Config& config, std::string_view width_key, MoeConfig defaults);

// Gives each layer `moe`, or an MLP of `mlp_width` where mlp_only_layers or decoder_sparse_step
// ask.
void PlaceExperts(const Config& config, const MoeConfig& moe, int64_t mlp_width,
                  DecoderConfig& model);

// sliding_window, or 0 for none.
int64_t ReadWindow(const Config& config, int64_t fallback);

// For a family without windows: transformers would apply one to its cache but not to its mask.
void RefuseWindow(const Config& config);

}  // namespace moe::hub
