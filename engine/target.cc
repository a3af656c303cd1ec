#include "engine/target.h"

#include "absl/strings/numbers.h"
#include "ops/base/logging.h"
#include "ops/cpu/cpu_device.h"
#include "scheduler/planner.h"

#ifdef MOE_CUDA
#include "ops/cuda/cuda_device.h"
#endif

namespace moe {
namespace {

constexpr int kMaxThreads = 1024;

StatusOr<std::unique_ptr<Device>> OpenCuda([[maybe_unused]] int ordinal) {
#ifdef MOE_CUDA
  return cuda::OpenDevice(ordinal);
#else
  return NotFound("this build has no CUDA back end; build it with ENGINE_CUDA=ON");
#endif
}

StatusOr<std::unique_ptr<Device>> OpenDevice(const std::string& name, int threads) {
  if (name == "cpu") return cpu::OpenDevice(threads);
  if (name == "auto") {
    auto gpu = OpenCuda(0);
    if (gpu.ok()) return gpu;
    Log(absl::IsNotFound(gpu.status()) ? Severity::kInfo : Severity::kWarning,
        "using the CPU: ", gpu.status().message());
    return cpu::OpenDevice(threads);
  }
  int ordinal = 0;
  MOE_REQUIRE(name == "cuda" || (name.starts_with("cuda:") &&
                                 absl::SimpleAtoi(name.substr(5), &ordinal) && ordinal >= 0),
              "the device is ", Quoted(name), ", expected auto, cpu, cuda or cuda:N");
  return OpenCuda(ordinal);
}

}  // namespace

StatusOr<Target> Target::Open(const TargetOptions& options) {
  MOE_REQUIRE(options.dtype == DType::kBF16 || options.dtype == DType::kF32, "the compute type is ",
              options.dtype, ", expected bf16 or f32");
  MOE_REQUIRE(options.threads >= 0 && options.threads <= kMaxThreads, "threads is ",
              options.threads, ", expected 0 (one a core) to ", kMaxThreads);
  Target target{.dtype = options.dtype};
  MOE_ASSIGN_OR_RETURN(target.policy, KernelPolicy::Parse(options.kernels));
  MOE_ASSIGN_OR_RETURN(target.device, OpenDevice(options.device, options.threads));
  MOE_RETURN_IF_ERROR(target.device->kernels().Check(target.policy));
  return target;
}

StatusOr<Plan> Target::MakePlan(const Graph& graph, const Sizes& bucket) const {
  return moe::MakePlan(graph, bucket, device->kernels(), policy);
}

StatusOr<Buffer> Target::Allocate(int64_t bytes, std::string_view purpose) const {
  MOE_ASSIGN_OR_RETURN(const int64_t free, device->FreeBytes());
  if (bytes > free) {
    return OutOfMemory("not enough memory on the ", device->info().kind,
                       " device: ", ByteCount(bytes), " needed for ", purpose, ", ",
                       ByteCount(free), " free");
  }
  return device->Allocate(std::max(bytes, kBufferAlignment), Memory::kDevice);
}

}  // namespace moe
