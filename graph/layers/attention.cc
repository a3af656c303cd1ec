#include "graph/layers/attention.h"

#include <cmath>

namespace moe {
namespace {

ValueId Projection(GraphBuilder& b, const std::string& name, ValueId x, int64_t columns,
                   bool biased) {
  const ValueId weight = b.Parameter(name, {columns, b.Columns(x)});
  const ValueId bias = biased ? b.Parameter(name + "_bias", {columns}) : kAbsent;
  return b.Apply("linear", {x, weight, bias});
}

double ScaleOf(const AttentionConfig& config) {
  return config.scale != 0 ? config.scale : 1 / std::sqrt(config.head_size);
}

// Turns the columns from `begin` on in each of the heads of x.
ValueId Rotate(GraphBuilder& b, ValueId x, const Rotation& rotation, const AttentionConfig& config,
               int64_t head_size, int64_t begin) {
  return b.Apply("rope", {x, rotation.positions, rotation.frequencies},
                 {{"scale", config.rope_scale},
                  {"head_size", head_size == config.RotatedColumns() ? 0 : head_size},
                  {"begin", begin},
                  {"interleaved", config.interleaved}});
}

}  // namespace

ValueId SelfAttention(GraphBuilder& b, const std::string& prefix, ValueId x,
                      const Rotation& rotation, const AttentionConfig& config, double epsilon) {
  const int64_t q_columns = config.heads * config.head_size;
  const int64_t kv_columns = config.kv_heads * config.head_size;
  const ValueId qkv = Projection(b, prefix + "qkv", x, q_columns + 2 * kv_columns, config.qkv_bias);

  const auto part = [&](int64_t begin, int64_t columns) {
    return b.Apply("slice", {qkv}, {{"begin", begin}, {"end", begin + columns}});
  };
  const auto clip = [&](ValueId heads) {
    return config.clip == 0 ? heads : b.Apply("clamp", {heads}, {{"limit", config.clip}});
  };
  const auto rotated = [&](const std::string& norm, ValueId heads) {
    if (config.qk_norm != QkNorm::kNone) {
      const int64_t span =
          config.qk_norm == QkNorm::kEachHead ? config.head_size : b.Columns(heads);
      heads =
          b.Apply("rms_norm", {heads, b.Parameter(prefix + norm, {span})}, {{"epsilon", epsilon}});
    }
    return Rotate(b, clip(heads), rotation, config, config.head_size, 0);
  };
  const ValueId q = rotated("q_norm", part(0, q_columns));
  const ValueId k = rotated("k_norm", part(q_columns, kv_columns));
  const ValueId v = clip(part(q_columns + kv_columns, kv_columns));

  const ValueId sinks = config.sinks ? b.Parameter(prefix + "sinks", {config.heads}) : kAbsent;
  const ValueId mixed = b.Apply(
      "attention", {q, k, v, rotation.positions, sinks},
      {{"head_size", config.head_size}, {"scale", ScaleOf(config)}, {"window", config.window}});
  return Projection(b, prefix + "output", mixed, b.Columns(x), config.output_bias);
}

ValueId LatentAttention(GraphBuilder& b, const std::string& prefix, ValueId x,
                        const Rotation& rotation, const AttentionConfig& config) {
  const LatentConfig& latent = config.latent;
  const int64_t rotated = config.RotatedColumns();
  const int64_t key_size = config.head_size - rotated;
  const auto norm = [&](const char* name, ValueId value) {
    return b.Apply("rms_norm", {value, b.Parameter(prefix + name, {b.Columns(value)})},
                   {{"epsilon", latent.epsilon}});
  };

  ValueId q = x;
  if (latent.query_rank > 0) {
    q = norm("q_down_norm",
             Projection(b, prefix + "q_down", x, latent.query_rank, config.qkv_bias));
  }
  q = Projection(b, prefix + (latent.query_rank > 0 ? "q_up" : "q"), q,
                 config.heads * config.head_size, /*biased=*/false);
  q = Rotate(b, q, rotation, config, config.head_size, key_size);

  const ValueId down = Projection(b, prefix + "kv_down", x, latent.rank + rotated, config.qkv_bias);
  const auto part = [&](int64_t begin, int64_t columns) {
    return b.Apply("slice", {down}, {{"begin", begin}, {"end", begin + columns}});
  };
  const ValueId compressed = norm("kv_down_norm", part(0, latent.rank));
  const ValueId shared_key = Rotate(b, part(latent.rank, rotated), rotation, config, rotated, 0);
  const ValueId up = Projection(b, prefix + "kv_up", compressed,
                                config.heads * (key_size + latent.value_size), /*biased=*/false);
  const auto kv = b.ApplyAll("latent_heads", {up, shared_key},
                             {{"key_size", key_size}, {"value_size", latent.value_size}});

  const ValueId mixed = b.Apply("attention", {q, kv[0], kv[1], rotation.positions},
                                {{"head_size", config.head_size}, {"scale", ScaleOf(config)}});
  return Projection(b, prefix + "output", mixed, b.Columns(x), config.output_bias);
}

}  // namespace moe
