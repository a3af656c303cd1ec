// attention, with keys and values read from the cache, which already holds the step's own (see
// paging.h). sequences[s] is (first row, rows): the sequences cover the rows in order, each at
// consecutive positions. With `decode`, every sequence has exactly one row.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequirePagedCache(op, 1, op[0]));
  const Dims& cache = op[4].dims;
  MOE_RETURN_IF_ERROR(RequireAttention(op.attributes, cache[4]));
  MOE_REQUIRE(op[0].dims[1] % (cache[2] * cache[4]) == 0, "q is ", op[0],
              ", which does not fit the cache ", op[4]);
  MOE_REQUIRE(op[5].dims[1] == 2, "sequences is ", op[5], ", expected 2 columns");
  if (op.has(6)) MOE_RETURN_IF_ERROR(RequireVector("sinks", op[6], op[0].dims[1] / cache[4]));
  return {{op[0]}};
}

Cost Estimate(const Problem& problem) {
  // The context is not known when planning, so this counts the step's own rows.
  const Tensor& q = problem.inputs[0];
  const double rows_each = static_cast<double>(q.dims[0]) / problem.inputs[5].dims[0];
  return {.flops = 2 * rows_each * q.dims.Count(), .bytes = 4.0 * q.bytes()};
}

}  // namespace

OpDef PagedAttention() {
  return {
      .name = "paged_attention",
      .derived = true,
      .inputs =
          {
              {"q", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"table_starts", Element::kI32, 1},
              {"page_table", Element::kI32, 1},
              {.name = "cache", .element = Element::kActivation, .rank = 5},
              {"sequences", Element::kI32, 2},
              kSinksOperand,
          },
      .outputs = {"out"},
      .attributes = {{"scale", 1.0}, {"window", int64_t{0}}, {"decode", false}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
