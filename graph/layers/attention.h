#pragma once

#include <cstdint>
#include <string>

#include "graph/builder.h"

namespace moe {

enum class QkNorm { kNone, kEachHead, kWholeProjection };

// Attention whose keys and values are expanded from one short vector a token.
struct LatentConfig {
  int64_t rank = 0;        // Of that vector; 0 for plain attention.
  int64_t query_rank = 0;  // 0 for queries straight from the token.
  int64_t value_size = 0;
  double epsilon = 1e-6;  // Of the norms of both.
};

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  double scale = 0;  // Of the scores; 0 for 1 / sqrt(head_size).
  bool qkv_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  double clip = 0;           // Of q, k and v, after their norms; 0 for none.
  double rope_scale = 1;     // Of the rotated q and k, as YaRN has.
  int64_t window = 0;        // The tokens that a token sees, itself included; 0 for all.
  bool sinks = false;        // A learned logit for each head, which takes weight from the keys.
  int64_t rotated = 0;       // The columns of a head that turn; 0 for all.
  bool interleaved = false;  // Neighbouring columns turn together, and not the two halves.
  LatentConfig latent;

  int64_t RotatedColumns() const { return rotated != 0 ? rotated : head_size; }
};

// What every layer of a model shares.
struct Rotation {
  ValueId positions;
  ValueId frequencies;
};

// Causal self-attention, in which each head's first `rotated` columns turn. Parameters, after
// `prefix`:
//   qkv             [(heads + 2 * kv_heads) * head_size, hidden]: query, key and value rows
//   output          [hidden, heads * head_size]
//   qkv_bias, output_bias, q_norm, k_norm, sinks, where the config has them
ValueId SelfAttention(GraphBuilder& builder, const std::string& prefix, ValueId x,
                      const Rotation& rotation, const AttentionConfig& config, double epsilon);

// DeepSeek's latent attention. The last `rotated` columns of a head turn, and all heads share that
// part of the key. Parameters, after `prefix`:
//   q               [heads * head_size, hidden], or with a query_rank these three:
//   q_down, q_down_norm, q_up  [query_rank, hidden], [query_rank], [heads * head_size, query_rank]
//   kv_down         [rank + rotated, hidden]: the latent's rows, and the shared key's
//   kv_down_norm    [rank]
//   kv_up           [heads * (head_size - rotated + value_size), rank]: each head's key and value
//   output          [hidden, heads * value_size]
//   q_down_bias and kv_down_bias with qkv_bias, and output_bias
ValueId LatentAttention(GraphBuilder& builder, const std::string& prefix, ValueId x,
                        const Rotation& rotation, const AttentionConfig& config);

}  // namespace moe
