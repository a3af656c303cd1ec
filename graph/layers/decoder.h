#pragma once

#include <cstdint>
#include <vector>

#include "graph/layers/attention.h"
#include "graph/layers/feed_forward.h"

namespace moe {

struct DecoderLayerConfig {
  AttentionConfig attention;
  MoeConfig moe;          // With no experts the layer is dense,
  int64_t mlp_width = 0;  // and this wide.
};

struct DecoderConfig {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  std::vector<DecoderLayerConfig> layers;  // At least one, all with one rotation.
  double epsilon = 1e-6;
  bool tied_head = false;
  double embedding_scale = 1;
  double residual_scale = 1;  // Of each branch, as it is added.
  double logit_scale = 1;
};

// A pre-norm language model, from the inputs `input_ids` and `positions` to the output `logits`.
// Parameters:
//   embedding                 [vocabulary, hidden]
//   rope_frequencies          [rotated columns / 2], radians a position
//   layers.N.attention_norm   [hidden]
//   layers.N.attention.*      as SelfAttention or LatentAttention
//   layers.N.ffn_norm         [hidden]
//   layers.N.moe.* or .mlp.*  as Moe or Mlp
//   final_norm                [hidden]
//   head                      [vocabulary, hidden], unless tied
StatusOr<Graph> BuildDecoder(const DecoderConfig& config);

}  // namespace moe
