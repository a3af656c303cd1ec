#include "ops/cpu/packed/routines.h"

#include "ops/cpu/highway/targets.h"

#define HWY_TARGET_INCLUDE "ops/cpu/packed/routines.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/cpu/packed/dots-inl.h"
#include "ops/cpu/packed/tiles-inl.h"

namespace moe::cpu::highway::HWY_NAMESPACE {

// simd.cc chooses among the targets.
extern const PackedSimd kPackedRoutines = {.dots = RunPackedDots, .tiles = RunPackedTiles};

}  // namespace moe::cpu::highway::HWY_NAMESPACE
