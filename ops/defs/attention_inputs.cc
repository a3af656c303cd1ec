// All that lies between the fused projection and paged attention. qkv holds the query heads, the
// key heads and the value heads side by side. In order: rms_norm of q and of k where a weight is
// given, a clamp of all three to [-limit, limit] unless limit is 0, rope of q and k, cache_write.
// With fewer frequencies than half a head, only each head's leading columns turn.
// No step computes the frequencies or the weights, so a kernel may read them early.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequirePagedCache(op, 1, op[0]));
  const int64_t head_size = op[4].dims[4];
  const int64_t kv_columns = op[4].dims[2] * head_size;
  const int64_t q_columns = op[0].dims[1] - 2 * kv_columns;
  MOE_REQUIRE(q_columns > 0 && q_columns % head_size == 0 && head_size % 2 == 0, "qkv is ", op[0],
              ", which does not fit the cache ", op[4]);
  MOE_REQUIRE(op[5].symbol == Symbol::kNone && op[5].dims[0] <= head_size / 2, "frequencies is ",
              op[5], ", expected at most ", head_size / 2);
  for (const auto& [index, columns] : {std::pair(6, q_columns), std::pair(7, kv_columns)}) {
    MOE_REQUIRE(!op.has(index) || op[index].dims[0] == head_size || op[index].dims[0] == columns,
                "a norm's weight is ", op[index], ", expected one head or all of them");
  }
  return {{op[0].WithColumns(op.activation, q_columns)}};
}

Cost Estimate(const Problem& problem) { return {.bytes = 2.0 * problem.inputs[0].bytes()}; }

}  // namespace

OpDef AttentionInputs() {
  return {
      .name = "attention_inputs",
      .derived = true,
      .inputs =
          {
              {"qkv", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"table_starts", Element::kI32, 1},
              {"page_table", Element::kI32, 1},
              {.name = "cache", .element = Element::kActivation, .rank = 5, .updated = true},
              {"frequencies", Element::kF32, 1},
              {.name = "q_weight", .element = Element::kF32, .rank = 1, .optional = true},
              {.name = "k_weight", .element = Element::kF32, .rank = 1, .optional = true},
          },
      .outputs = {"q"},
      .attributes = {{"epsilon", 1e-6}, {"limit", 0.0}, {"rope_scale", 1.0}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
