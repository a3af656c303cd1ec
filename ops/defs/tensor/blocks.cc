// Work on the `blocks` equal runs of rows that a collective sends or receives.
//
// join_blocks sets them side by side, and keeps the first `columns`.
// split_blocks is its inverse: block b has the `columns` of x from b * columns on, and zeros
//   where x has no such column or the row is not live.
// biased_sum is sum_blocks with an f32 bias, added before the one rounding. The bias is one or more
//   runs of a row's length, which the rows take in turn, beginning with `first_run`.

#include "ops/defs/rules.h"
#include "ops/defs/tensor/ops.h"

namespace moe::defs {
namespace {

StatusOr<TensorType> BlockOf(const Signature& op) {
  const int64_t blocks = op.attributes.Int("blocks");
  const TensorType& x = op[0];
  MOE_REQUIRE(
      IsFloat(x.dtype) && x.symbol == Symbol::kNone && blocks >= 1 && x.dims[0] % blocks == 0,
      "x is ", x, ", expected ", blocks, " fixed blocks of floats");
  return TensorType{x.dtype, {x.dims[0] / blocks, x.dims[1]}};
}

OutputTypes InferJoin(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const TensorType block, BlockOf(op));
  const int64_t columns = op.attributes.Int("columns");
  const int64_t all = op.attributes.Int("blocks") * block.dims[1];
  MOE_REQUIRE(columns >= 1 && columns <= all, "columns is ", columns, ", expected 1 to ", all);
  return {{block.WithColumns(block.dtype, columns)}};
}

OutputTypes InferSplit(const Signature& op) {
  const int64_t blocks = op.attributes.Int("blocks");
  const int64_t columns = op.attributes.Int("columns");
  const TensorType& x = op[0];
  MOE_REQUIRE(
      IsFloat(x.dtype) && x.symbol == Symbol::kNone && blocks >= 1 && blocks * columns >= x.dims[1],
      "x is ", x, ", expected fixed rows of floats that fit in ", blocks, " blocks of ", columns,
      " columns");
  return {{TensorType{x.dtype, {blocks * x.dims[0], columns}}}};
}

OutputTypes InferBiasedSum(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const TensorType block, BlockOf(op));
  MOE_REQUIRE(op[1].dims[0] % block.dims[1] == 0 && op.attributes.Int("first_run") >= 0,
              "the bias is ", op[1], ", expected whole runs of ", block.dims[1]);
  return {{block}};
}

OpDef OnBlocks(std::string_view name, std::string_view attribute,
               OutputTypes (*infer)(const Signature&)) {
  return {
      .name = name,
      .derived = true,
      .inputs = {{"x", Element::kAny, 2}},
      .outputs = {"y"},
      .attributes = {{"blocks", int64_t{0}}, {attribute, int64_t{0}}},
      .infer = infer,
  };
}

}  // namespace

OpDef JoinBlocks() { return OnBlocks("join_blocks", "columns", InferJoin); }
OpDef SplitBlocks() { return OnBlocks("split_blocks", "columns", InferSplit); }

OpDef BiasedSum() {
  OpDef op = OnBlocks("biased_sum", "first_run", InferBiasedSum);
  op.inputs.push_back({"bias", Element::kF32, 1});
  return op;
}

}  // namespace moe::defs
