#include "engine/target.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/agreement.h"
#include "ops/base/logging.h"
#include "ops/cpu/cpu_device.h"
#include "ops/cpu/machine.h"

#ifdef MOE_CUDA
#include "ops/cuda/cuda_device.h"
#endif

namespace moe {
namespace {

constexpr int kMaxThreads = 1024;

// With `in_turn`, the ranks of a machine take its GPUs in turn, and share them if there are fewer.
StatusOr<std::unique_ptr<Device>> OpenCuda([[maybe_unused]] int ordinal,
                                           [[maybe_unused]] bool in_turn) {
#ifdef MOE_CUDA
  return cuda::OpenDevice(in_turn ? ordinal % std::max(cuda::CountDevices(), 1) : ordinal);
#else
  return NotFound("this build has no CUDA back end; build it with ENGINE_CUDA=ON");
#endif
}

StatusOr<std::unique_ptr<Device>> OpenDevice(const TargetOptions& options) {
  const std::string& name = options.device;
  const int local_rank = options.ranks ? options.ranks->local_rank() : 0;
  int threads = options.threads;
  if (threads == 0 && options.ranks)
    threads = std::max(1, cpu::Machine().UsableCores() / options.ranks->local_size());

  if (name == "cpu") return cpu::OpenDevice(threads);
  if (name == "cuda") return OpenCuda(local_rank, /*in_turn=*/true);
  if (name == "auto") {
    auto gpu = OpenCuda(local_rank, /*in_turn=*/true);
    if (gpu.ok()) return gpu;
    Log(absl::IsNotFound(gpu.status()) ? Severity::kInfo : Severity::kWarning,
        "using the CPU: ", gpu.status().message());
    return cpu::OpenDevice(threads);
  }
  int ordinal = 0;
  MOE_REQUIRE(
      name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &ordinal) && ordinal >= 0,
      "the device is ", Quoted(name), ", expected auto, cpu, cuda or cuda:N");
  return OpenCuda(ordinal, /*in_turn=*/false);
}

Status OpenAlone(const TargetOptions& options, Target& target) {
  MOE_REQUIRE(options.dtype == DType::kBF16 || options.dtype == DType::kF32, "the compute type is ",
              options.dtype, ", expected bf16 or f32");
  MOE_REQUIRE(options.threads >= 0 && options.threads <= kMaxThreads, "threads is ",
              options.threads, ", expected 0 (one a core) to ", kMaxThreads);
  MOE_ASSIGN_OR_RETURN(target.planning.policy, KernelPolicy::Parse(options.kernels));
  MOE_ASSIGN_OR_RETURN(target.device, OpenDevice(options));
  target.planning.speeds = target.device->info().speeds;
  return target.device->kernels().Check(target.planning.policy);
}

}  // namespace

StatusOr<Target> Target::Open(const TargetOptions& options) {
  Target target{.dtype = options.dtype,
                .planning = {.expert_ranks = options.expert_ranks, .overlap = options.overlap},
                .allocator = options.allocator,
                .writable_weights = options.writable_weights};
  const Status opened = OpenAlone(options, target);
  if (options.ranks == nullptr || options.ranks->size() == 1) {
    MOE_RETURN_IF_ERROR(opened);
    return target;
  }
  MOE_RETURN_IF_ERROR(
      Agree(options.ranks.get(), "opening the device", opened,
            {{"the kind of device", opened.ok() ? target.device->info().kind : "", /*shown=*/true},
             {"the compute type", opened.ok() ? Cat(options.dtype) : "", /*shown=*/true},
             {"the experts' ranks", absl::StrJoin(options.expert_ranks, ",")}}));
  MOE_RETURN_IF_ERROR(options.ranks->Attach(target.device));
  target.ranks = options.ranks;
  target.planning.rank = options.ranks->rank();
  target.planning.ranks = options.ranks->size();
  target.planning.link = options.ranks->link();
  return target;
}

Target Target::Imagine(int size, const Link& link) const {
  Target imagined{device, dtype, planning};
  imagined.planning.rank = 0;
  imagined.planning.ranks = size;
  imagined.planning.link = link;
  return imagined;
}

StatusOr<Plan> Target::MakePlan(const Graph& graph, const Sizes& bucket) const {
  return moe::MakePlan(graph, bucket, device->kernels(), planning);
}

StatusOr<Buffer> Target::Allocate(int64_t bytes, std::string_view purpose) const {
  bytes = std::max(bytes, kBufferAlignment);
  if (allocator) {
    StatusOr<Buffer> memory = allocator(device->info(), bytes);
    if (memory.ok()) return memory;
    return Within(Cat("allocating ", ByteCount(bytes), " for ", purpose), memory.status());
  }
  MOE_ASSIGN_OR_RETURN(const int64_t free, device->FreeBytes());
  if (bytes > free) {
    return OutOfMemory("not enough memory on the ", device->info().kind,
                       " device: ", ByteCount(bytes), " needed for ", purpose, ", ",
                       ByteCount(free), " free");
  }
  return device->Allocate(bytes, Memory::kDevice);
}

}  // namespace moe
