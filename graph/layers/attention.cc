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
    return b.Apply("rope", {clip(heads), rotation.positions, rotation.frequencies},
                   {{"scale", config.rope_scale}});
  };
  const ValueId q = rotated("q_norm", part(0, q_columns));
  const ValueId k = rotated("k_norm", part(q_columns, kv_columns));
  const ValueId v = clip(part(q_columns + kv_columns, kv_columns));

  const double scale = config.scale != 0 ? config.scale : 1 / std::sqrt(config.head_size);
  const ValueId sinks = config.sinks ? b.Parameter(prefix + "sinks", {config.heads}) : kAbsent;
  const ValueId mixed =
      b.Apply("attention", {q, k, v, rotation.positions, sinks},
              {{"head_size", config.head_size}, {"scale", scale}, {"window", config.window}});
  return Projection(b, prefix + "output", mixed, b.Columns(x), config.output_bias);
}

}  // namespace moe
