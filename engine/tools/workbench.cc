#include "engine/tools/workbench.h"

#include <algorithm>

#include "graph/passes/precision.h"
#include "scheduler/executor.h"

namespace moe::tools {
namespace {

// A tensor is made of runs from random places in a pool, since drawing each element of a large one
// would take longer than the benchmark.
constexpr int64_t kPoolElements = int64_t{1} << 20;
constexpr int64_t kRunElements = kPoolElements / 2;

// A round repeats short work for this long, so that starting it counts for little.
constexpr double kRoundSeconds = 2e-3;
constexpr double kMaxRepeats = 100;
// Slow work gets fewer rounds.
constexpr double kBudgetSeconds = 0.3;
constexpr size_t kMinRounds = 3;
constexpr size_t kMaxRounds = 9;

}  // namespace

StatusOr<std::unique_ptr<Workbench>> Workbench::Create(const Target& target, uint64_t seed) {
  std::unique_ptr<Workbench> bench(new Workbench(target, seed));
  MOE_ASSIGN_OR_RETURN(bench->stream_, target.device->CreateStream(Priority::kNormal));
  std::normal_distribution<float> distribution;
  bench->normal_.resize(kPoolElements);
  for (float& value : bench->normal_) value = distribution(bench->random_);
  return bench;
}

StatusOr<std::span<std::byte>> Workbench::Allocate(int64_t bytes) {
  MOE_ASSIGN_OR_RETURN(Buffer buffer, target_.Allocate(bytes, "the benchmark"));
  return std::span(buffers_.emplace_back(std::move(buffer)).get(), bytes);
}

StatusOr<Tensor> Workbench::Empty(const Dims& dims) {
  MOE_ASSIGN_OR_RETURN(const auto memory, Allocate(dims.Count() * SizeOf(target_.dtype)));
  return Tensor{memory.data(), target_.dtype, dims};
}

StatusOr<Tensor> Workbench::Normal(const Dims& dims, double deviation) {
  MOE_ASSIGN_OR_RETURN(const Tensor tensor, Empty(dims));
  const int64_t size = SizeOf(tensor.dtype);
  std::vector<float> scaled = normal_;
  for (float& value : scaled) value *= static_cast<float>(deviation);
  MOE_ASSIGN_OR_RETURN(const Buffer pool,
                       target_.device->Allocate(kPoolElements * size, Memory::kStaging));
  Convert(DType::kF32, scaled.data(), tensor.dtype, pool.get(), kPoolElements);

  Status status;
  for (int64_t done = 0; done < dims.Count() && status.ok(); done += kRunElements) {
    const int64_t count = std::min(kRunElements, dims.Count() - done);
    const uint64_t start = random_() % (kPoolElements - count);
    status = stream_->Copy(tensor.as<std::byte>() + done * size, pool.get() + start * size,
                           count * size);
  }
  status.Update(stream_->Synchronize());
  MOE_RETURN_IF_ERROR(status);
  return tensor;
}

StatusOr<std::function<Status()>> Workbench::Prepare(Graph graph, int64_t tokens,
                                                     std::initializer_list<void*> operands) {
  MOE_RETURN_IF_ERROR(
      SetPrecision(graph, target_.dtype, [&](const Value&) { return target_.dtype; }));
  std::vector<void*> addresses(graph.values.size());
  const auto* operand = operands.begin();
  for (const Role role : {Role::kInput, Role::kOutput}) {
    for (const ValueId id : graph.WithRole(role)) addresses[id] = *operand++;
  }
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  MOE_ASSIGN_OR_RETURN(Plan plan, target_.MakePlan(graph, sizes));
  MOE_ASSIGN_OR_RETURN(const auto arena, Allocate(plan.arena_bytes));
  return [this, plan = std::move(plan), addresses = std::move(addresses), arena] {
    return Executor().Run(plan, {addresses, arena.data(), plan.bucket}, *stream_);
  };
}

StatusOr<double> Workbench::MedianSeconds(const std::function<Status()>& queue, bool may_capture) {
  Device& device = *target_.device;
  MOE_ASSIGN_OR_RETURN(double once, device.Time(*stream_, queue));
  std::unique_ptr<Recording> recording;
  const auto run = [&] { return recording != nullptr ? stream_->Replay(*recording) : queue(); };
  if (may_capture && device.info().can_capture) {
    MOE_ASSIGN_OR_RETURN(recording, stream_->Capture(queue));
    MOE_RETURN_IF_ERROR(run());  // The first replay uploads the recording.
    MOE_ASSIGN_OR_RETURN(once, device.Time(*stream_, run));
  }

  const auto repeats = static_cast<int>(std::clamp(kRoundSeconds / once, 1.0, kMaxRepeats));
  const auto round = [&] {
    for (int i = 0; i < repeats; ++i) MOE_RETURN_IF_ERROR(run());
    return OkStatus();
  };
  std::vector<double> times;
  double spent = 0;
  while (times.size() < (spent < kBudgetSeconds ? kMaxRounds : kMinRounds)) {
    MOE_ASSIGN_OR_RETURN(const double seconds, device.Time(*stream_, round));
    spent += seconds;
    times.push_back(seconds / repeats);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace moe::tools
