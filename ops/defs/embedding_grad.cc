// The gradient of embedding's table, which has `rows` rows: dtable[id] is scale times the sum of
// dy[t] over the live rows with that id, in f32 and in order. An id that no row has gets exact
// zeros.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t rows = op.attributes.Int("rows");
  MOE_REQUIRE(rows >= 1, "rows is ", rows, ", expected at least 1");
  MOE_RETURN_IF_ERROR(RequireSameRows("ids", op[1], op[0]));
  return {{TensorType{DType::kF32, {rows, op[0].dims[1]}}}};
}

}  // namespace

OpDef EmbeddingGrad() {
  return {
      .name = "embedding_grad",
      .derived = true,
      .inputs = {{"dy", Element::kActivation, 2}, {"ids", Element::kI32, 1}},
      .outputs = {"dtable"},
      .attributes = {{"rows", int64_t{0}}, {"scale", 1.0}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
