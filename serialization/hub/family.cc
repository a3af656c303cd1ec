#include "serialization/hub/family.h"

#include <algorithm>
#include <array>

#include "ops/defs/routing.h"

namespace moe::hub {

std::span<const Family> AllFamilies() {
  // Never destroyed, so that a thread of the host may outlive main.
  static const auto* const kFamilies =
      new std::array{DeepSeekV2(), DeepSeekV3(), Glm4Moe(), GptOss(),   GraniteMoe(),
                     Llama(),      Mixtral(),    Olmoe(),   Qwen2Moe(), Qwen3Moe()};
  return *kFamilies;
}

MoeConfig ReadExperts(const Config& config, std::string_view width_key, MoeConfig defaults) {
  MoeConfig moe = std::move(defaults);
  moe.experts = config.Int("num_experts", moe.experts, 1, kMaxExperts);
  const int64_t alias = config.Int("num_local_experts", moe.experts, 1, kMaxExperts);
  if (config.Has("num_experts") && alias != moe.experts) {
    config.Reject("num_local_experts", Cat(moe.experts, ", as num_experts is"));
  }
  moe.experts = alias;
  moe.top_k = config.Int("num_experts_per_tok", moe.top_k, 1, kMaxTopK);
  if (moe.top_k > moe.experts) {
    config.Reject("num_experts_per_tok", Cat("at most the ", moe.experts, " experts of a layer"));
  }
  moe.width = config.Int(width_key, moe.width);
  return moe;
}

void PlaceExperts(const Config& config, const MoeConfig& moe, int64_t mlp_width,
                  DecoderConfig& model) {
  const std::vector<int64_t> dense = config.Ints("mlp_only_layers");
  const int64_t step = config.Int("decoder_sparse_step", 1);
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    if ((index + 1) % step == 0 && std::ranges::find(dense, index) == dense.end()) {
      model.layers[index].moe = moe;
    } else {
      model.layers[index].mlp_width = mlp_width;
    }
  }
}

int64_t ReadWindow(const Config& config, int64_t fallback) {
  return config.IsNull("sliding_window") ? 0 : config.Int("sliding_window", fallback);
}

void RefuseWindow(const Config& config) {
  if (!config.Bool("use_sliding_window", true)) return;
  const int64_t window = config.Int("sliding_window", 0, 0);
  if (window > 0 && window < config.Int("max_position_embeddings", kMaxExtent)) {
    config.Refuse("sliding_window", "this family has no windows; remove the key");
  }
}

}  // namespace moe::hub
