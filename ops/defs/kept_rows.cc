// Keeping the experts' rows for the backward pass, up to a capacity. n is offsets[experts], the
// rows in use, and c the live rows of `kept`.
//   keep_rows      kept[r] = x[r] for r < min(n, c). It has `rows` rows where x's type has its own
//                  leading extent.
//   later_offsets  max(offsets[e], c): with them a grouped product computes only what was not kept.
//   restore_rows   x[r] = kept[r] for r < min(n, c), and again[r] for the other rows in use.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

constexpr OperandDef kKeptOffsets = {"offsets", Element::kI32, 1};
constexpr OperandDef kKeptRows = {"kept", Element::kActivation, 2};

OutputTypes InferKeepRows(const Signature& op) {
  TensorType kept = op[0];
  kept.dims[0] = op.attributes.Int("rows");
  MOE_REQUIRE(kept.dims[0] >= 1 && kept.dims[0] <= op[0].dims[0], "rows is ", kept.dims[0],
              ", but x is ", op[0]);
  return {{kept}};
}

OutputTypes InferRestoreRows(const Signature& op) {
  MOE_REQUIRE(op[0].symbol == op[2].symbol && op[0].dims[0] <= op[2].dims[0] &&
                  op[0].dims[1] == op[2].dims[1],
              "kept is ", op[0], " but again is ", op[2]);
  return {{op[2]}};
}

}  // namespace

OpDef KeepRows() {
  return {
      .name = "keep_rows",
      .derived = true,
      .inputs = {{"x", Element::kActivation, 2}, kKeptOffsets},
      .outputs = {"kept"},
      .attributes = {{"rows", int64_t{0}}},
      .infer = InferKeepRows,
      .cost =
          [](const Problem& problem) {
            return Cost{.bytes = 2 * problem.occupancy * problem.inputs[0].bytes()};
          },
  };
}

OpDef LaterOffsets() {
  return {
      .name = "later_offsets",
      .derived = true,
      .inputs = {kKeptRows, kKeptOffsets},
      .outputs = {"offsets"},
      .infer = [](const Signature& op) -> OutputTypes { return {{op[1]}}; },
      .cost = [](const Problem&) { return Cost{}; },
  };
}

OpDef RestoreRows() {
  return {
      .name = "restore_rows",
      .derived = true,
      .inputs = {kKeptRows, kKeptOffsets, {"again", Element::kActivation, 2}},
      .outputs = {"x"},
      .infer = InferRestoreRows,
  };
}

}  // namespace moe::defs
