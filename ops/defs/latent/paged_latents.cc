// latent_cache_write stores each row's latent and shared key at its position (see layout.h).
//
// paged_latent_attention is paged_attention without a window, in which every head's key is a whole
// row of the cache, and its value that row's first `rank` columns.

#include "ops/defs/latent/ops.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

// `positions` is the index of the operands (positions, table_starts, page_table, cache).
Status RequireLatentCache(const Signature& op, int positions, int64_t rank) {
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[positions], op[0]));
  MOE_RETURN_IF_ERROR(RequireSameRows("table_starts", op[positions + 1], op[0]));
  MOE_REQUIRE(rank >= 1 && rank <= kMaxLatentRank, "the latent's rank is ", rank,
              ", expected 1 to ", kMaxLatentRank);
  const TensorType& cache = op[positions + 3];
  MOE_REQUIRE(cache.dims[1] == kPageTokens && cache.dims[2] > rank, "the cache is ", cache,
              ", expected [pages, ", kPageTokens, ", more than ", rank, "]");
  return OkStatus();
}

OutputTypes InferWrite(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireLatentCache(op, 2, op[0].dims[1]));
  MOE_RETURN_IF_ERROR(RequireType("shared_key", op[1],
                                  op[0].WithColumns(op.activation, op[5].dims[2] - op[0].dims[1])));
  return std::vector<TensorType>{};
}

Cost EstimateWrite(const Problem& problem) {
  return {.bytes = 2.0 * (problem.inputs[0].bytes() + problem.inputs[1].bytes())};
}

OutputTypes InferAttention(const Signature& op) {
  const int64_t rank = op.attributes.Int("rank");
  MOE_RETURN_IF_ERROR(RequireLatentCache(op, 1, rank));
  MOE_REQUIRE(op.attributes.Float("scale") > 0, "scale is ", op.attributes.Float("scale"),
              ", expected more than 0");
  MOE_REQUIRE(op[0].dims[1] % op[4].dims[2] == 0, "q is ", op[0], ", which does not fit the cache ",
              op[4]);
  MOE_REQUIRE(op[5].dims[1] == 2, "sequences is ", op[5], ", expected 2 columns");
  return {{op[0].WithColumns(op.activation, op[0].dims[1] / op[4].dims[2] * rank)}};
}

}  // namespace

OpDef LatentCacheWrite() {
  OpDef op = CacheWrite();
  op.name = "latent_cache_write";
  op.inputs[0].name = "latent";
  op.inputs[1].name = "shared_key";
  op.inputs[5].rank = 3;
  op.infer = InferWrite;
  op.cost = EstimateWrite;
  return op;
}

OpDef PagedLatentAttention() {
  OpDef op = PagedAttention();
  op.name = "paged_latent_attention";
  op.inputs.pop_back();  // It has no sinks.
  op.inputs[4].rank = 3;
  op.attributes = {{"scale", 1.0}, {"rank", int64_t{0}}, {"decode", false}};
  op.infer = InferAttention;
  return op;
}

}  // namespace moe::defs
