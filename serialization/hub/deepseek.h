#pragma once

// What DeepSeek's families share, and GLM took over in part.

#include "serialization/hub/family.h"

namespace moe::hub {

// A Family::read_heads for latent attention, with neighbouring columns turning together.
AttentionConfig ReadLatentHeads(const Config& config, const Defaults& defaults);

// What transformers assumes of a family's feed-forward layers.
struct DeepSeekDefaults {
  MoeConfig moe;  // Without a top_k, the config must give one.
  int64_t n_shared_experts;
  int64_t first_k_dense_replace;
  int64_t intermediate_size;
};

// The routed and the shared experts, without any groups.
MoeConfig ReadSharedAndRouted(const Config& config, const DeepSeekDefaults& defaults);

// n_group and topk_group, whose defaults are in `moe`.
void ReadExpertGroups(const Config& config, MoeConfig& moe);

// The experts of DeepSeek-V3: sigmoid scores, a bias for the choice, and groups that rank by their
// best two.
MoeConfig ReadSigmoidExperts(const Config& config, const DeepSeekDefaults& defaults);

// Gives the first layers an MLP, and the others `moe`.
void PlaceAfterDense(const Config& config, const DeepSeekDefaults& defaults, const MoeConfig& moe,
                     DecoderConfig& model);

std::vector<Spelling> DeepSeekSpellings();

}  // namespace moe::hub
