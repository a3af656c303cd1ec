// Addresses each token, once, to every rank that holds one of its experts. Expert e is number
// homes[e] % per_rank on rank homes[e] / per_rank. An exchange has a block of rows for each rank,
// and a block takes its tokens in order. Nothing is addressed to `skipped_rank`.
//   counts[r]         the rows in use in block r
//   slots[t, k]       the row of token t, if k is its first slot for that rank; else -1
//   sent_ids[row]     the token's experts by their numbers on that rank, and -1 for the others;
//                     all -1 in a row that is not in use
//   sent_weights[row] its mixing weights, and 0 where the id is -1

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t ranks = op.attributes.Int("ranks");
  const TensorType& ids = op[0];
  MOE_REQUIRE(ranks >= 1 && op.attributes.Int("per_rank") >= 1,
              "ranks and per_rank must be at least 1");
  MOE_REQUIRE(ids.dims[0] == 1 && ids.symbol != Symbol::kNone &&
                  op[1] == ids.WithColumns(DType::kF32, ids.dims[1]),
              "ids are ", ids, " and weights ", op[1], ", expected one row a token in both");
  const Dims sent{ranks, ids.dims[1]};
  return std::vector<TensorType>{{DType::kI32, {ranks}},
                                 ids,
                                 {DType::kI32, sent, Symbol::kCapacity},
                                 {DType::kF32, sent, Symbol::kCapacity}};
}

}  // namespace

OpDef PickRanks() {
  return {
      .name = "pick_ranks",
      .derived = true,
      .inputs = {{"ids", Element::kI32, 2},
                 {"weights", Element::kF32, 2},
                 {"homes", Element::kI32, 1}},
      .outputs = {"counts", "slots", "sent_ids", "sent_weights"},
      .attributes = {{"ranks", int64_t{0}},
                     {"per_rank", int64_t{0}},
                     {"skipped_rank", int64_t{-1}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
