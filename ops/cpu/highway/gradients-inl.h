// The routines of simd.h that only training uses. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_HIGHWAY_GRADIENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_HIGHWAY_GRADIENTS_INL_H_
#undef MOE_OPS_CPU_HIGHWAY_GRADIENTS_INL_H_
#else
#define MOE_OPS_CPU_HIGHWAY_GRADIENTS_INL_H_
#endif

#include "ops/cpu/highway/products-inl.h"
#include "ops/cpu/highway/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

template <typename From>
HWY_INLINE void CopyToPanels(const From* source, float* target, int64_t panel_floats,
                             int64_t count) {
  ForVectors(count, [&](uint64_t i, int64_t n) HWY_ATTR {
    Write(Read(source + i, n), target + i / kPanel * panel_floats + i % kPanel);
  });
}

HWY_FLATTEN inline void WidenToPanels(const std::byte* source, DType dtype, float* target,
                                      int64_t panel_floats, int64_t count) {
  if (dtype == DType::kBF16) {
    return CopyToPanels(reinterpret_cast<const Bf16*>(source), target, panel_floats, count);
  }
  CopyToPanels(reinterpret_cast<const float*>(source), target, panel_floats, count);
}

HWY_FLATTEN inline float Dot(const float* x, const float* y, int64_t count) {
  // Two sums take turns, so that neither waits for the last addition.
  Vector sum = Splat(0), other = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector next = hn::MulAdd(Read(x + i, n), Read(y + i, n), other);
    other = sum;
    sum = next;
  });
  return Sum(hn::Add(sum, other));
}

HWY_FLATTEN inline void AddProduct(float* x, const float* a, const float* b, float factor,
                                   int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector scaled = hn::Mul(Read(a + i, n), Splat(factor));
    Write(hn::MulAdd(scaled, Read(b + i, n), Read(x + i, n)), x + i, n);
  });
}

HWY_FLATTEN inline float SwigluGradient(float* x, float* dy, float factor, int64_t width) {
  Vector along = Splat(0);
  ForVectors(width, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector gate = Read(x + i, n), up = Read(x + width + i, n), g = Read(dy + i, n);
    const Vector odds = Exp(hn::Min(hn::Neg(gate), Splat(80)));
    const Vector sigmoid = hn::Div(Splat(1), hn::Add(Splat(1), odds));
    const Vector silu = hn::Mul(gate, sigmoid), activation = hn::Mul(silu, up);
    // odds * sigmoid is 1 - sigmoid without the cancellation.
    const Vector slope = hn::MulAdd(silu, hn::Mul(odds, sigmoid), sigmoid);
    const Vector weighted = hn::Mul(g, Splat(factor));
    along = hn::MulAdd(g, activation, along);
    Write(hn::Mul(hn::Mul(weighted, up), slope), x + i, n);
    Write(hn::Mul(weighted, silu), x + width + i, n);
    Write(hn::Mul(activation, Splat(factor)), dy + i, n);
  });
  return Sum(along);
}

inline void RunSoftmaxGradient(const SoftmaxGradient& given) {
  const SoftmaxGradient step = given;  // A copy cannot alias the stores.
  for (int64_t query = 0; query < step.queries; query += kLanes) {
    const auto first = hn::LoadU(kInts, step.first_visible + query);
    const auto last = hn::LoadU(kInts, step.last_visible + query);
    const Vector log_sum = Read(step.log_sums + query), mean = Read(step.mean_leads + query);
    for (int32_t key = 0; key < step.keys; ++key) {
      const int64_t at = key * step.stride + query;
      const auto position = hn::Set(kInts, step.first_key + key);
      const auto hidden =
          hn::RebindMask(kFloats, hn::Or(hn::Lt(position, first), hn::Gt(position, last)));
      const Vector weight = Exp(hn::Sub(Read(step.scores + at), log_sum));
      const Vector gradient = hn::Mul(weight, hn::Sub(Read(step.leads + at), mean));
      Write(hn::IfThenZeroElse(hidden, weight), step.scores + at);
      Write(hn::IfThenZeroElse(hidden, gradient), step.leads + at);
    }
  }
}

// No product is left beside a sum for the compiler to fuse in the whole vectors but not in the
// last.
HWY_FLATTEN inline void RunAdamw(const AdamwStep& step, int64_t count) {
  const UpdateSettings s = step.settings;
  const Vector clip = Splat(step.clip), kept = Splat(1 - s.rate * s.weight_decay);
  const Vector rate = Splat(s.rate / s.first_correction), unbias = Splat(1 / s.second_correction);
  ForVectors(count, [&, step](int64_t i, int64_t n) HWY_ATTR {
    const Vector raw = Read(step.gradient + i, n), g = hn::Mul(raw, clip);
    Vector first = Read(step.first + i, n), second = Read(step.second + i, n);
    first = hn::MulAdd(Splat(s.first_share), hn::MulSub(raw, clip, first), first);
    second = hn::MulAdd(Splat(s.second_share), hn::MulSub(g, g, second), second);
    const Vector spread = hn::MulAdd(hn::Sqrt(second), unbias, Splat(s.epsilon));
    const Vector decayed = hn::Mul(Read(step.master + i, n), kept);
    Write(first, step.first + i, n);
    Write(second, step.second + i, n);
    Write(hn::NegMulAdd(rate, hn::Div(first, spread), decayed), step.master + i, n);
  });
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
