// The (first row, rows) of each sequence within one chunk of a step's rows; (0, 0) for one that
// lies outside it. Chunks are as long as the live rows of `first_chunk`, whose contents do not
// matter.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0].dims[1] == 2, "sequences is ", op[0], ", expected 2 columns");
  return {{op[0]}};
}

}  // namespace

OpDef ClipSequences() {
  return {
      .name = "clip_sequences",
      .derived = true,
      .inputs = {{"sequences", Element::kI32, 2}, {"first_chunk", Element::kI32, 1}},
      .outputs = {"clipped"},
      .attributes = {{"chunk", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
