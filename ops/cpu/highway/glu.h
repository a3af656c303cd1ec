#pragma once

// The GLU of any settings, and the experts' biases, by way of the plain vector routines.

#include "ops/cpu/highway/kernels.h"
#include "ops/defs/glu.h"

namespace moe::cpu::highway {

// Adds `count` elements of an optional f32 `bias`, from index `first` on.
inline void AddBias(const Simd& simd, const Tensor& bias, int64_t first, float* sums,
                    int64_t count) {
  if (bias.present()) simd.add_scaled(sums, bias.as<const float>() + first, 1, count);
}

// Brings gates and ups to the form in which the plain SwiGLU gives the result.
inline void MakePlain(Glu glu, float* gates, float* ups, int64_t count) {
  for (int64_t i = 0; i < count; ++i) gates[i] = glu.Gate(gates[i]);
  for (int64_t i = 0; i < count; ++i) ups[i] = glu.Up(ups[i]);
}

// The results replace the gates, and the ups may be overwritten.
inline void ApplyGlu(const Simd& simd, Glu glu, float* gates, float* ups, int64_t count) {
  if (!glu.plain()) MakePlain(glu, gates, ups, count);
  simd.swiglu(gates, ups, count);
}

// As Simd::swiglu_gradient. `spare` has room for a copy of x.
inline float GluGradient(const Simd& simd, Glu glu, float* x, float* dy, float factor,
                         int64_t width, float* spare) {
  if (glu.plain()) return simd.swiglu_gradient(x, dy, factor, width);
  std::copy_n(x, 2 * width, spare);
  MakePlain(glu, x, x + width, width);
  const float along = simd.swiglu_gradient(x, dy, factor, width);
  for (int64_t i = 0; i < width; ++i) x[i] *= glu.GateDerivative(spare[i]);
  for (int64_t i = width; i < 2 * width; ++i) x[i] *= glu.UpDerivative(spare[i]);
  return along;
}

// The expert of a row in use.
inline int64_t ExpertOf(const Tensor& offsets, int64_t row) {
  const auto* first = offsets.as<const int32_t>();
  return std::upper_bound(first, first + offsets.dims[0], row) - first - 1;
}

}  // namespace moe::cpu::highway
