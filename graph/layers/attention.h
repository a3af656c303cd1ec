#pragma once

#include <cstdint>
#include <string>

#include "graph/builder.h"

namespace moe {

enum class QkNorm { kNone, kEachHead, kWholeProjection };

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  double scale = 0;  // Of the scores; 0 for 1 / sqrt(head_size).
  bool qkv_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  double clip = 0;        // Of q, k and v, after their norms; 0 for none.
  double rope_scale = 1;  // Of the rotated q and k, as YaRN has.
  int64_t window = 0;     // The tokens that a token sees, itself included; 0 for all.
  bool sinks = false;     // A learned logit for each head, which takes weight from the keys.
};

// What every layer of a model shares.
struct Rotation {
  ValueId positions;
  ValueId frequencies;
};

// Causal self-attention with rotary embeddings. Parameters, after `prefix`:
//   qkv             [(heads + 2 * kv_heads) * head_size, hidden]: query, key and value rows
//   output          [hidden, heads * head_size]
//   qkv_bias, output_bias, q_norm, k_norm, sinks, where the config has them
ValueId SelfAttention(GraphBuilder& builder, const std::string& prefix, ValueId x,
                      const Rotation& rotation, const AttentionConfig& config, double epsilon);

}  // namespace moe
