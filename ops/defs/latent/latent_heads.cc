// latent_heads makes the k and v of attention. For each head, `kv` holds `key_size` columns of its
// key and then `value_size` of its value. Every head's key goes on with `shared_key`.
//
// latent_heads_grad undoes that, and sums the shared key's gradient over the heads.

#include "ops/defs/emitter.h"
#include "ops/defs/latent/ops.h"
#include "ops/defs/rules.h"

namespace moe {

LatentShape LatentShapeOf(const Attributes& attributes, int64_t rows, int64_t columns) {
  const int64_t key_size = attributes.Int("key_size"), value_size = attributes.Int("value_size");
  const int64_t heads = rows / (key_size + value_size);
  return {heads, key_size, value_size, columns == 0 ? 0 : columns / heads - key_size};
}

namespace defs {
namespace {

OutputTypes InferHeads(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const int64_t heads, LatentHeadsIn(op.attributes, op[0].dims[1]));
  MOE_RETURN_IF_ERROR(RequireSameRows("shared_key", op[1], op[0]));
  const int64_t head_size = op.attributes.Int("key_size") + op[1].dims[1];
  return std::vector{op[0].WithColumns(op.activation, heads * head_size),
                     op[0].WithColumns(op.activation, heads * op.attributes.Int("value_size"))};
}

OutputTypes InferGradients(const Signature& op) {
  const int64_t key_size = op.attributes.Int("key_size");
  const int64_t value_size = op.attributes.Int("value_size");
  MOE_RETURN_IF_ERROR(RequireSameRows("dv", op[1], op[0]));
  const int64_t heads = value_size > 0 ? op[1].dims[1] / value_size : 0;
  MOE_REQUIRE(heads > 0 && op[1].dims[1] == heads * value_size && op[0].dims[1] % heads == 0 &&
                  key_size > 0 && op[0].dims[1] / heads > key_size,
              "dk is ", op[0], " and dv is ", op[1], ", expected as many heads of more than ",
              key_size, " and of ", value_size);
  return std::vector{op[0].WithColumns(op.activation, heads * (key_size + value_size)),
                     op[0].WithColumns(op.activation, op[0].dims[1] / heads - key_size)};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dk = emit.GradientOf(out[0]), dv = emit.GradientOf(out[1]);
  MOE_REQUIRE(dk != Emitter::kNone && dv != Emitter::kNone, "both k and v must reach an output");
  const auto gradients = emit.ApplyAll("latent_heads_grad", {dk, dv}, attributes);
  for (int i = 0; i < 2; ++i) emit.Contribute(in[i], gradients[i]);
  return OkStatus();
}

}  // namespace

StatusOr<int64_t> LatentHeadsIn(const Attributes& attributes, int64_t rows) {
  for (const char* name : {"key_size", "value_size"}) {
    MOE_REQUIRE(attributes.Int(name) >= 1 && attributes.Int(name) <= kMaxHeadSize, name, " is ",
                attributes.Int(name), ", expected 1 to ", kMaxHeadSize);
  }
  const int64_t each = attributes.Int("key_size") + attributes.Int("value_size");
  MOE_REQUIRE(rows % each == 0, "the keys and values are ", rows, " wide, expected whole heads of ",
              each);
  return rows / each;
}

OpDef LatentHeads() {
  return {
      .name = "latent_heads",
      .inputs = {{"kv", Element::kActivation, 2}, {"shared_key", Element::kActivation, 2}},
      .outputs = {"k", "v"},
      .attributes = {{"key_size", int64_t{0}}, {"value_size", int64_t{0}}},
      .infer = InferHeads,
      .gradient = Gradient,
  };
}

OpDef LatentHeadsGrad() {
  return {
      .name = "latent_heads_grad",
      .derived = true,
      .inputs = {{"dk", Element::kActivation, 2}, {"dv", Element::kActivation, 2}},
      .outputs = {"dkv", "dshared_key"},
      .attributes = LatentHeads().attributes,
      .infer = InferGradients,
  };
}

}  // namespace defs
}  // namespace moe
