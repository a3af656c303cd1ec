// A GPU's table can be made, and asked what it supports, without a GPU.

#include "ops/cuda/variants.h"
#include "tests/ops/probe/reach.h"

namespace moe::probe {
namespace {

int ExpectSamplesReachGpu(int capability) {
  const Platform platform{.architecture = Cat("sm_", capability),
                          .capability = capability,
                          .libraries = {cuda::LeastCublasLt()}};
  const KernelTable table =
      cuda::MakeKernelTable({.capability = capability, .multiprocessors = 100}, platform,
                            [](const auto&...) { return cuda::Multiplier{}; });
  return ExpectSamplesReach(table, {}, /*tiled=*/true);
}

TEST(Samples, ReachEveryTunedVariantOfAGpu) {
  const int on_ampere = ExpectSamplesReachGpu(80);
  EXPECT_GT(on_ampere, 0);
  EXPECT_GT(ExpectSamplesReachGpu(90), on_ampere);
}

}  // namespace
}  // namespace moe::probe
