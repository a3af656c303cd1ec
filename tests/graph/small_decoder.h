#pragma once

#include "graph/layers/decoder.h"

namespace moe::test {

// Every optional part is there, and no two sizes are equal.
inline DecoderConfig SmallDecoder(int layers = 2) {
  const DecoderLayerConfig layer{.attention = {.heads = 4,
                                               .kv_heads = 2,
                                               .head_size = 16,
                                               .qkv_bias = true,
                                               .qk_norm = QkNorm::kEachHead,
                                               .clip = 3},
                                 .moe = {.experts = 6,
                                         .top_k = 2,
                                         .width = 24,
                                         .scale = 2.5,
                                         .shared_width = 56,
                                         .shared_gate = true}};
  return {.vocabulary = 101,
          .hidden = 40,
          .layers = {static_cast<size_t>(layers), layer},
          .embedding_scale = 3,
          .residual_scale = 0.5,
          .logit_scale = 0.25};
}

}  // namespace moe::test
