#include "tests/support/devices.h"

#include <algorithm>
#include <cstdlib>

#include "ops/cpu/cpu_device.h"
#include "ops/select/policy.h"
#ifdef MOE_CUDA
#include "ops/cuda/cuda_device.h"
#endif

namespace moe::test {

bool EnvironmentFlag(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && std::string_view(value) == "1";
}

StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view kind) {
  if (kind == "cpu") return cpu::OpenDevice(0);
#ifdef MOE_CUDA
  if (kind == "cuda") return cuda::OpenDevice(0);
#endif
  return Unsupported("this build has no ", kind, " back end");
}

bool IsOn(const Variant& variant) {
  const char* rules = std::getenv("ENGINE_KERNELS");
  const KernelPolicy policy = KernelPolicy::Parse(rules != nullptr ? rules : "").value();
  return variant.unfit().empty() && policy.WishFor(variant) != KernelPolicy::Wish::kOff;
}

bool HopperIsOn(const Device& device, std::string_view op) {
  return std::ranges::any_of(device.kernels().VariantsOf(op), [](const Variant& variant) {
    return variant.name == "hopper" && IsOn(variant);
  });
}

void ReportMissingDevice(std::string_view kind, const Status& cause) {
  if (kind == "cpu" || EnvironmentFlag("ENGINE_REQUIRE_GPU")) {
    FAIL() << "no " << kind << " device: " << cause.message();
  }
  GTEST_SKIP() << "no " << kind << " device: " << cause.message();
}

}  // namespace moe::test
