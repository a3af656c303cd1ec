// Rotary embedding. Each head has a pair of columns for each of the n `frequencies`: from `begin`
// on, pair i is the columns i and i + n, or 2 i and 2 i + 1 if `interleaved`. It turns by the angle
// positions[t] * frequencies[i], a product rounded to f32, and is multiplied by `scale`: (a, b)
// becomes scale * (a cos - b sin, b cos + a sin). Other columns stay. A `head_size` of 0 means 2 n.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rotation.h"
#include "ops/defs/rules.h"

namespace moe {

RopeShape RopeShapeOf(const Attributes& attributes, int64_t pairs) {
  const int64_t head_size = attributes.Int("head_size");
  return {head_size != 0 ? head_size : 2 * pairs, attributes.Int("begin"), pairs,
          attributes.Bool("interleaved")};
}

namespace defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[1], op[0]));
  const RopeShape shape = RopeShapeOf(op.attributes, op[2].dims[0]);
  MOE_REQUIRE(op[2].symbol == Symbol::kNone && shape.head_size >= 2 * shape.pairs &&
                  op[0].dims[1] % shape.head_size == 0,
              "x is ", op[0], ", expected heads ",
              op.attributes.Int("head_size") != 0 ? Cat("of ", shape.head_size, ", at least ") : "",
              "twice as long as the frequencies ", op[2]);
  MOE_REQUIRE(shape.begin >= 0 && shape.begin <= shape.head_size - 2 * shape.pairs, "begin is ",
              shape.begin, ", expected 0 to ", shape.head_size - 2 * shape.pairs);
  return {{op[0]}};
}

// The frequencies are constants of the model, so they have no gradient.
Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (!emit.Wants(in[0])) return OkStatus();
  emit.Contribute(in[0],
                  emit.Apply("rope_grad", {emit.GradientOf(out[0]), in[1], in[2]}, attributes));
  return OkStatus();
}

}  // namespace

OpDef Rope() {
  return {
      .name = "rope",
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"frequencies", Element::kF32, 1},
          },
      .outputs = {"y"},
      .attributes = {{"scale", 1.0},
                     {"head_size", int64_t{0}},
                     {"begin", int64_t{0}},
                     {"interleaved", false}},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace defs
}  // namespace moe
