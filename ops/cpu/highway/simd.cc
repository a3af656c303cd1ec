#include "ops/cpu/highway/simd.h"

#include "ops/cpu/highway/targets.h"

#define HWY_TARGET_INCLUDE "ops/cpu/highway/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/cpu/highway/elementwise-inl.h"
#include "ops/cpu/highway/fp8-inl.h"
#include "ops/cpu/highway/gradients-inl.h"
#include "ops/cpu/highway/products-inl.h"

namespace moe::cpu::highway::HWY_NAMESPACE {

// Of ops/cpu/packed/routines.cc.
extern const PackedSimd kPackedRoutines;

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
      .matrix_product = RunMatrixProduct<FloatSteps>,
      .pair_product = PairProduct(),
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
      .packed = &kPackedRoutines,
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
