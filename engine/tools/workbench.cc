#include "engine/tools/workbench.h"

#include <algorithm>

#include "graph/passes/precision.h"
#include "ops/defs/packed/codec.h"
#include "ops/defs/packed/ops.h"
#include "scheduler/executor.h"

namespace moe::tools {
namespace {

// A tensor is made of runs from random places in a pool, since drawing each element of a large one
// would take longer than the benchmark.
constexpr int64_t kPoolElements = int64_t{1} << 20;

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
  return Normal(dims, deviation, target_.dtype);
}

StatusOr<Tensor> Workbench::Normal(const Dims& dims, double deviation, DType dtype) {
  std::vector<std::byte> pool(kPoolElements * SizeOf(dtype));
  Convert(DType::kF32, ScaledPool(deviation).data(), dtype, pool.data(), kPoolElements);
  return FromPool({dtype, dims}, pool, SizeOf(dtype), random_);
}

StatusOr<std::array<Tensor, 2>> Workbench::Packed(const Dims& dims, double deviation,
                                                  Packing packing) {
  const std::vector<float> values = ScaledPool(deviation);
  const defs::PackedTypes types = defs::PackedTypesOf(packing, dims);
  const int64_t scale_bytes = SizeOf(types.scales.dtype);
  std::vector<std::byte> codes(kPoolElements / CodesPerByte(packing));
  std::vector<std::byte> scales(kPoolElements / kPackedGroup * scale_bytes);
  ChooseScales(packing, values, scales.data());
  PackCodes(packing, values, scales.data(), codes.data());

  std::array<Tensor, 2> packed;
  std::mt19937_64 same_places = random_;
  MOE_ASSIGN_OR_RETURN(packed[0], FromPool(types.codes, codes, GroupBytes(packing), random_));
  MOE_ASSIGN_OR_RETURN(packed[1], FromPool(types.scales, scales, scale_bytes, same_places));
  return packed;
}

std::vector<float> Workbench::ScaledPool(double deviation) const {
  std::vector<float> scaled = normal_;
  for (float& value : scaled) value *= static_cast<float>(deviation);
  return scaled;
}

StatusOr<Tensor> Workbench::FromPool(const TensorType& type, std::span<const std::byte> pool,
                                     int64_t unit, std::mt19937_64& places) {
  const int64_t pool_bytes = std::ssize(pool), run_bytes = pool_bytes / 2;
  MOE_ASSIGN_OR_RETURN(const auto memory, Allocate(type.Bytes()));
  MOE_ASSIGN_OR_RETURN(const Buffer staged, target_.device->Allocate(pool_bytes, Memory::kStaging));
  std::ranges::copy(pool, staged.get());

  Status status;
  for (int64_t done = 0; done < type.Bytes() && status.ok(); done += run_bytes) {
    const int64_t bytes = std::min(run_bytes, type.Bytes() - done);
    const uint64_t start = places() % ((pool_bytes - bytes) / unit) * unit;
    status = stream_->Copy(memory.data() + done, staged.get() + start, bytes);
  }
  status.Update(stream_->Synchronize());
  MOE_RETURN_IF_ERROR(status);
  return Tensor{memory.data(), type.dtype, type.dims};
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
