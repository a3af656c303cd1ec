// Each gradient of a grouped_matmul is another, with the sizes in other roles. Alpha, beta and the
// scales are constants, and the gradient of an FP8 matrix is that of its values.

#include "ops/defs/emitter.h"
#include "ops/defs/matmul/grouped_matmul.h"

namespace moe::matmul {
namespace {

using Id = Emitter::Id;

// A matrix of the forward use, or the gradient of its result.
struct FactorValue {
  Id data = Emitter::kNone;
  bool transposed = false;
  Id scales = Emitter::kNone;
  std::vector<int64_t> block;

  FactorValue Transposed() const { return {data, !transposed, scales, block}; }
};

class GradientProduct {
 public:
  // Its result is the gradient of `value`.
  GradientProduct(Emitter& emit, Id value) : emit_(emit), value_(value) {
    const Attributes& forward = emit.forward().attributes;
    const TensorType type = emit.TypeOf(value);
    attributes_ = {{"groups", forward.Int("groups")},
                   {"zero_rest", forward.Bool("zero_rest")},
                   {"shape", std::vector<int64_t>(type.dims.begin(), type.dims.end())},
                   {"open", std::string(NameOf(type.symbol))},
                   {"f32_output", emit.OriginOf(value) == Emitter::Origin::kParameter}};
  }

  // Adds alpha * left * right, whose M, N and K are these sizes of the forward use.
  void Multiply(const FactorValue& left, const FactorValue& right, int m, int n, int k) && {
    TakeSize(kM, m);
    TakeSize(kN, n);
    TakeSize(kK, k);
    inputs_[kA] = left.data;
    inputs_[kB] = right.data;
    inputs_[kAScales] = left.scales;
    inputs_[kBScales] = right.scales;
    inputs_[kAlpha] = emit_.forward().inputs[kAlpha];
    attributes_.insert({{"transpose_a", left.transposed},
                        {"transpose_b", right.transposed},
                        {"a_block", left.block},
                        {"b_block", right.block}});
    Contribute();
  }

  // Adds beta * dd.
  void Scale(Id dd) && {
    TakeSize(kM, kM);
    TakeSize(kN, kN);
    attributes_["k"] = int64_t{0};
    inputs_[kC] = dd;
    inputs_[kBeta] = emit_.forward().inputs[kBeta];
    Contribute();
  }

 private:
  void TakeSize(int role, int forward_role) {
    const auto name = [](int size) { return std::string(1, "mnk"[size - kM]); };
    const Emitter::Use& forward = emit_.forward();
    inputs_[role] = forward.inputs[forward_role];
    for (const std::string prefix : {"", "average_"}) {
      attributes_[prefix + name(role)] = forward.attributes.Int(prefix + name(forward_role));
    }
  }

  void Contribute() { emit_.Contribute(value_, emit_.Apply(kOp, inputs_, attributes_)); }

  Emitter& emit_;
  Id value_;
  std::vector<Id> inputs_ = std::vector<Id>(kBScales + 1, Emitter::kNone);
  Attributes attributes_;
};

}  // namespace

Status Differentiate(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  for (const int constant : {kAlpha, kBeta, kAScales, kBScales}) {
    if (emit.Wants(in[constant]) && emit.OriginOf(in[constant]) != Emitter::Origin::kInput) {
      return Unsupported(
          "alpha, beta and the scales have no gradient, so each must be an input "
          "or a frozen parameter");
    }
  }
  const FactorValue a{in[kA], attributes.Bool("transpose_a"), in[kAScales],
                      attributes.Ints("a_block")};
  const FactorValue b{in[kB], attributes.Bool("transpose_b"), in[kBScales],
                      attributes.Ints("b_block")};
  const FactorValue dd{emit.GradientOf(out[0])};
  if (emit.Wants(a.data) && a.transposed) {
    GradientProduct(emit, a.data).Multiply(b, dd.Transposed(), kK, kM, kN);
  } else if (emit.Wants(a.data)) {
    GradientProduct(emit, a.data).Multiply(dd, b.Transposed(), kM, kK, kN);
  }
  if (emit.Wants(b.data) && b.transposed) {
    GradientProduct(emit, b.data).Multiply(dd.Transposed(), a, kN, kK, kM);
  } else if (emit.Wants(b.data)) {
    GradientProduct(emit, b.data).Multiply(a.Transposed(), dd, kK, kN, kM);
  }
  if (emit.Wants(in[kC])) GradientProduct(emit, in[kC]).Scale(dd.data);
  return OkStatus();
}

}  // namespace moe::matmul
