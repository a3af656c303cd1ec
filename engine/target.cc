#include "engine/target.h"

#include "absl/strings/str_join.h"
#include "engine/agreement.h"
#include "engine/kernels/devices.h"
#include "engine/kernels/kernel_source.h"
#include "ops/cpu/machine.h"

namespace moe {
namespace {

constexpr int kMaxThreads = 1024;

Status OpenAlone(const TargetOptions& options, Target& target) {
  MOE_REQUIRE(options.dtype == DType::kBF16 || options.dtype == DType::kF32, "the compute type is ",
              options.dtype, ", expected bf16 or f32");
  MOE_REQUIRE(options.threads >= 0 && options.threads <= kMaxThreads, "threads is ",
              options.threads, ", expected 0 (one a core) to ", kMaxThreads);
  MOE_RETURN_IF_ERROR(
      CheckTensorRanks(options.tensor_ranks, options.ranks ? options.ranks->size() : 1));
  int threads = options.threads;
  if (threads == 0 && options.ranks)
    threads = std::max(1, cpu::Machine().UsableCores() / options.ranks->local_size());
  MOE_ASSIGN_OR_RETURN(target.device, OpenDevice(options.device, threads,
                                                 options.ranks ? options.ranks->local_rank() : 0));
  target.planning.speeds = target.device->info().speeds;
  MOE_ASSIGN_OR_RETURN(target.kernels, KernelSource::Open(target.device, options.kernels,
                                                          options.dtype, options.probes));
  return OkStatus();
}

}  // namespace

Status CheckTensorRanks(int tensor_ranks, int ranks) {
  MOE_REQUIRE(tensor_ranks >= 1 && ranks % tensor_ranks == 0, "tensor_parallel is ", tensor_ranks,
              ", which does not divide the number of ranks, ", ranks);
  return OkStatus();
}

StatusOr<Target> Target::Open(const TargetOptions& options) {
  Target target{.dtype = options.dtype,
                .planning = {.expert_ranks = options.expert_ranks, .overlap = options.overlap},
                .allocator = options.allocator,
                .writable_weights = options.writable_weights,
                .expert_replicas = options.expert_replicas};
  const Status opened = OpenAlone(options, target);
  if (options.ranks == nullptr || options.ranks->size() == 1) {
    MOE_RETURN_IF_ERROR(opened);
    return target;
  }
  MOE_RETURN_IF_ERROR(
      Agree(options.ranks.get(), "opening the device", opened,
            {{"the kind of device", opened.ok() ? target.device->info().kind : "", /*shown=*/true},
             {"the compute type", opened.ok() ? Cat(options.dtype) : "", /*shown=*/true},
             {"the experts' ranks", absl::StrJoin(options.expert_ranks, ",")},
             {"expert_replicas", options.expert_replicas ? Cat(*options.expert_replicas) : "none",
              /*shown=*/true},
             {"tensor_parallel", Cat(options.tensor_ranks), /*shown=*/true}}));
  MOE_RETURN_IF_ERROR(target.kernels->AgreeWith(*options.ranks));
  MOE_RETURN_IF_ERROR(options.ranks->Attach(target.device));
  target.ranks = options.ranks;
  target.planning.rank = options.ranks->rank();
  target.planning.ranks = options.ranks->size();
  target.planning.tensor_ranks = options.tensor_ranks;
  target.planning.link = options.ranks->link();
  // The host's allocator gives the arenas too, and no peer can write those.
  if (options.allocator) target.planning.link.peer_memory = false;
  return target;
}

Target Target::Imagine(int size, const Link& link, int tensor_ranks) const {
  Target imagined{device, dtype, planning, kernels};
  imagined.planning.rank = 0;
  imagined.planning.ranks = size;
  imagined.planning.tensor_ranks = tensor_ranks;
  imagined.planning.link = link;
  return imagined;
}

StatusOr<Plan> Target::MakePlan(Graph graph, const Sizes& bucket) const {
  StatusOr<Plan> plan = moe::MakePlan(std::move(graph), bucket, kernels->selector(), planning);
  kernels->Settle().IgnoreError();
  return plan;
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
