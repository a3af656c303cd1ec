// Stores each row's keys and values at its position in the cache (see paging.h).

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0] == op[1], "k is ", op[0], " but v is ", op[1]);
  MOE_RETURN_IF_ERROR(RequirePagedCache(op, 2, op[0]));
  MOE_RETURN_IF_ERROR(RequireHeads("k", op[0], op[5].dims[2], op[5].dims[4]));
  return std::vector<TensorType>{};
}

Cost Estimate(const Problem& problem) { return {.bytes = 4.0 * problem.inputs[0].bytes()}; }

}  // namespace

OpDef CacheWrite() {
  return {
      .name = "cache_write",
      .derived = true,
      .inputs =
          {
              {"k", Element::kActivation, 2},
              {"v", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"table_starts", Element::kI32, 1},
              {"page_table", Element::kI32, 1},
              {.name = "cache", .element = Element::kActivation, .rank = 5, .updated = true},
          },
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
