// The routines of simd.h that pass once over their data. Highway includes this for each target.

#if defined(MOE_OPS_CPU_HIGHWAY_ELEMENTWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_HIGHWAY_ELEMENTWISE_INL_H_
#undef MOE_OPS_CPU_HIGHWAY_ELEMENTWISE_INL_H_
#else
#define MOE_OPS_CPU_HIGHWAY_ELEMENTWISE_INL_H_
#endif

#include <algorithm>
#include <cmath>

#include "ops/cpu/highway/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

template <typename From, typename To>
HWY_INLINE void Copy(const From* source, To* target, int64_t count) {
  ForVectors(count,
             [&](int64_t i, int64_t n) HWY_ATTR { Write(Read(source + i, n), target + i, n); });
}

HWY_FLATTEN inline void Widen(const std::byte* source, DType dtype, float* target, int64_t count) {
  if (dtype == DType::kBF16) return Copy(reinterpret_cast<const Bf16*>(source), target, count);
  std::memcpy(target, source, count * sizeof(float));
}

HWY_FLATTEN inline void Narrow(const float* source, DType dtype, std::byte* target, int64_t count) {
  if (dtype == DType::kBF16) return Copy(source, reinterpret_cast<Bf16*>(target), count);
  std::memcpy(target, source, count * sizeof(float));
}

#if HWY_TARGET != HWY_SCALAR
// Four floats from every fourth row.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> ReadFours(Tag tag, const float* source, int64_t source_row) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, source);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, ReadFours(half, source + hn::MaxLanes(half) * source_row, source_row),
                       ReadFours(half, source, source_row));
  }
}
#endif

// Four columns of kRows rows.
template <int kRows>
HWY_INLINE void TransposeBlock(const float* source, int64_t source_row, float* target,
                               int64_t target_row) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4 * kRows; ++i)
    target[i % 4 * target_row + i / 4] = source[i / 4 * source_row + i % 4];
#else
  const hn::CappedTag<float, kRows> tag;
  const auto a = ReadFours(tag, source, source_row);
  const auto b = ReadFours(tag, source + source_row, source_row);
  const auto c = ReadFours(tag, source + 2 * source_row, source_row);
  const auto d = ReadFours(tag, source + 3 * source_row, source_row);
  const auto ac_low = hn::InterleaveLower(tag, a, c), ac_high = hn::InterleaveUpper(tag, a, c);
  const auto bd_low = hn::InterleaveLower(tag, b, d), bd_high = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, ac_low, bd_low), tag, target);
  hn::StoreU(hn::InterleaveUpper(tag, ac_low, bd_low), tag, target + target_row);
  hn::StoreU(hn::InterleaveLower(tag, ac_high, bd_high), tag, target + 2 * target_row);
  hn::StoreU(hn::InterleaveUpper(tag, ac_high, bd_high), tag, target + 3 * target_row);
#endif
}

inline void Transpose(const float* source, int64_t source_row, float* target, int64_t target_row,
                      int64_t rows, int64_t columns) {
  constexpr int kTall = std::max(kLanes, 4);
  const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (int64_t i = 0; i < whole_rows;) {
    const bool tall = i + kTall <= whole_rows;
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const float* from = source + i * source_row + j;
      float* const to = target + j * target_row + i;
      if (tall) {
        TransposeBlock<kTall>(from, source_row, to, target_row);
      } else {
        TransposeBlock<4>(from, source_row, to, target_row);
      }
    }
    i += tall ? kTall : 4;
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      target[j * target_row + i] = source[i * source_row + j];
    }
  }
}

HWY_FLATTEN inline void Scale(float* x, float factor, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n)
                        HWY_ATTR { Write(hn::Mul(Read(x + i, n), Splat(factor)), x + i, n); });
}

HWY_FLATTEN inline void AddScaled(float* x, const float* y, float factor, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    Write(hn::MulAdd(Read(y + i, n), Splat(factor), Read(x + i, n)), x + i, n);
  });
}

HWY_FLATTEN inline void Clamp(float* x, float limit, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector v = Read(x + i, n);
    const Vector edge = hn::CopySign(Splat(limit), v);
    Write(hn::IfThenElse(hn::Gt(hn::Abs(v), Splat(limit)), edge, v), x + i, n);
  });
}

HWY_FLATTEN inline void RmsNorm(float* x, const float* weight, float epsilon, int64_t count) {
  Vector squares = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector v = Read(x + i, n);
    squares = hn::MulAdd(v, v, squares);
  });
  const Vector factor = Splat(1 / std::sqrt(Sum(squares) / count + epsilon));
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    Write(hn::Mul(hn::Mul(Read(x + i, n), factor), Read(weight + i, n)), x + i, n);
  });
}

HWY_FLATTEN inline void Swiglu(float* x, const float* up, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector gate = Read(x + i, n);
    const Vector divisor = hn::Add(Splat(1), Exp(hn::Min(hn::Neg(gate), Splat(80))));
    Write(hn::Mul(hn::Div(gate, divisor), Read(up + i, n)), x + i, n);
  });
}

HWY_FLATTEN inline void Rotate(float* x, const float* cosines, const float* sines, int64_t half) {
  ForVectors(half, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector a = Read(x + i, n), b = Read(x + half + i, n);
    const Vector cosine = Read(cosines + i, n), sine = Read(sines + i, n);
    Write(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), x + i, n);
    Write(hn::MulAdd(a, sine, hn::Mul(b, cosine)), x + half + i, n);
  });
}

HWY_FLATTEN inline float Exponentiate(float* x, float largest, float factor, int64_t count) {
  Vector total = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector v = Exp(hn::Mul(hn::Sub(Read(x + i, n), Splat(largest)), Splat(factor)));
    total = hn::Add(total, hn::IfThenElseZero(hn::FirstN(kFloats, n), v));
    Write(v, x + i, n);
  });
  return Sum(total);
}

HWY_FLATTEN inline float Largest(const float* x, int64_t count) {
  Vector largest = Splat(-INFINITY);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector v = Read(x + i, n);
    largest = hn::IfThenElse(hn::And(hn::FirstN(kFloats, n), hn::Gt(v, largest)), v, largest);
  });
  // The emulated target's MaxOfLanes starts from the lowest finite number.
  if (hn::AllTrue(kFloats, hn::Eq(largest, Splat(-INFINITY)))) return -INFINITY;
  return hn::GetLane(hn::MaxOfLanes(kFloats, largest));
}

inline void RunSoftmaxStep(const SoftmaxStep& given) {
  const SoftmaxStep step = given;  // A copy cannot alias the stores, and so stays in registers.
  for (int64_t query = 0; query < step.queries; query += kLanes) {
    float* const scores = step.scores + query;
    const auto first = hn::LoadU(kInts, step.first_visible + query);
    const auto last = hn::LoadU(kInts, step.last_visible + query);
    const Vector before = Read(step.largest + query);

    Vector largest = before;
    for (int32_t key = 0; key < step.keys; ++key) {
      const auto position = hn::Set(kInts, step.first_key + key);
      const auto hidden =
          hn::RebindMask(kFloats, hn::Or(hn::Lt(position, first), hn::Gt(position, last)));
      const Vector score =
          hn::IfThenElse(hidden, Splat(-INFINITY), Read(scores + key * step.stride));
      Write(score, scores + key * step.stride);
      largest = hn::Max(largest, score);
    }

    const Vector rescale = Exp(hn::Sub(before, largest));
    Vector total = hn::Mul(Read(step.total + query), rescale);
    for (int64_t key = 0; key < step.keys; ++key) {
      const Vector weight = Exp(hn::Sub(Read(scores + key * step.stride), largest));
      Write(weight, scores + key * step.stride);
      total = hn::Add(total, weight);
    }
    for (int64_t i = 0; i < step.head_size; ++i) {
      float* const sum = step.sums + i * step.stride + query;
      Write(hn::Mul(Read(sum), rescale), sum);
    }
    Write(largest, step.largest + query);
    Write(total, step.total + query);
  }
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
