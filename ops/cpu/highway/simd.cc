#include "ops/cpu/highway/simd.h"

// Tiles are arrays of vectors, which rules out those of unknown length; Arm uses NEON instead. The
// x86 targets left out would add nothing to their neighbours.
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3 | HWY_AVX3_DL)
#define HWY_TARGET_INCLUDE "ops/cpu/highway/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/cpu/highway/elementwise-inl.h"
#include "ops/cpu/highway/fp8-inl.h"
#include "ops/cpu/highway/gradients-inl.h"
#include "ops/cpu/highway/products-inl.h"

namespace moe::cpu::highway::HWY_NAMESPACE {

const Simd* Routines() {
  static const Simd routines = {
      .name = hwy::TargetName(HWY_TARGET),
      .lanes = kLanes,
      .panel = kPanel,
      .widen = Widen,
      .narrow = Narrow,
      .transpose = Transpose,
      .scale = Scale,
      .add_scaled = AddScaled,
      .clamp = Clamp,
      .rms_norm = RmsNorm,
      .swiglu = Swiglu,
      .rotate = Rotate,
      .exponentiate = Exponentiate,
      .largest = Largest,
      .matrix_product = RunMatrixProduct,
      .dot_products = RunDotProducts,
      .softmax_step = RunSoftmaxStep,
      .widen_to_panels = WidenToPanels,
      .dot = Dot,
      .add_product = AddProduct,
      .swiglu_gradient = SwigluGradient,
      .softmax_gradient = RunSoftmaxGradient,
      .adamw = RunAdamw,
      .decode = Decode,
      .encode = Encode,
      .amax = Amax,
  };
  return &routines;
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE

#if HWY_ONCE
namespace moe::cpu::highway {

HWY_EXPORT(Routines);

const Simd& BestSimd() { return *HWY_DYNAMIC_DISPATCH(Routines)(); }

}  // namespace moe::cpu::highway
#endif
