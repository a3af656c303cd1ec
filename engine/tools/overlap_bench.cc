#include "engine/tools/overlap_bench.h"

#include <cmath>

#include "engine/tools/emulated_link.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/placement.h"
#include "graph/passes/precision.h"
#include "graph/validate.h"

namespace moe::tools {
namespace {

constexpr int kTurns = 5;

double Median(std::array<double, kTurns> times) {
  std::ranges::sort(times);
  return times[kTurns / 2];
}

// The steps of one stream alone, on the compute stream.
Plan OnlyStream(Plan plan, StreamKind stream) {
  std::erase_if(plan.steps,
                [&](const Step& step) { return !step.works() || step.stream != stream; });
  for (Step& step : plan.steps) step.stream = StreamKind::kCompute;
  return plan;
}

}  // namespace

StatusOr<std::unique_ptr<OverlapBench>> OverlapBench::Create(const Target& target, int64_t hidden,
                                                             const MoeConfig& config, int ranks) {
  MOE_REQUIRE(ranks >= 2 && ranks <= kMaxRanks, "ranks is ", ranks, ", expected 2 to ", kMaxRanks);
  MOE_REQUIRE(config.experts % ranks == 0 && config.shared_width == 0,
              "the emulated link needs as many experts on each rank, and ", config.experts,
              " do not divide by ", ranks);
  auto bench = std::make_unique<OverlapBench>();
  Graph& graph = bench->graph_;
  bench->ranks_ = ranks;
  MOE_ASSIGN_OR_RETURN(graph, BuildMoeLayer(hidden, config));

  MOE_ASSIGN_OR_RETURN(const Placement placement, Placement::Make(config.experts, ranks, {}));

  MOE_ASSIGN_OR_RETURN(bench->storage_, Workbench::Create(target, /*seed=*/0));
  Workbench& storage = *bench->storage_;
  bench->addresses_.resize(graph.values.size());
  for (const char* name : {"router", "w_in", "w_out"}) {
    const ValueId id = graph.Find(name);
    Dims dims = graph.values[id].type.dims;
    if (dims.rank() == 3) dims[0] = placement.per_rank;
    MOE_ASSIGN_OR_RETURN(const Tensor weights,
                         storage.Normal(dims, 1 / std::sqrt(dims[dims.rank() - 1])));
    bench->addresses_[id] = weights.data;
  }
  MOE_ASSIGN_OR_RETURN(const auto table, storage.Allocate(std::span(placement.homes).size_bytes()));
  MOE_RETURN_IF_ERROR(
      storage.stream().Copy(table.data(), placement.homes.data(), std::ssize(table)));
  MOE_RETURN_IF_ERROR(storage.stream().Synchronize());
  bench->experts_ = config.experts;
  bench->homes_ = table.data();
  return bench;
}

StatusOr<OverlapTiming> OverlapBench::Run(int64_t tokens, double link_bytes_per_second, bool train,
                                          bool padded, Observer* observer) const {
  MOE_REQUIRE(tokens >= 1 && tokens <= kMaxTokens, "tokens is ", tokens, ", expected 1 to ",
              kMaxTokens);
  Device& device = *storage_->target().device;
  MOE_ASSIGN_OR_RETURN(const std::unique_ptr<Communicator> link,
                       EmulateLink(device, ranks_, link_bytes_per_second, padded));
  Target target = storage_->target().Imagine(ranks_, link->link());
  Graph graph = graph_;
  if (train) MOE_RETURN_IF_ERROR(Differentiate(graph));
  MOE_RETURN_IF_ERROR(
      SetPrecision(graph, target.dtype, [&](const Value&) { return target.dtype; }));
  const ValueId homes = HomesParameter(graph, experts_);
  Sizes bucket;
  bucket[Symbol::kTokens] = tokens;
  MOE_ASSIGN_OR_RETURN(const Plan overlapped, target.MakePlan(graph, bucket));
  target.planning.overlap.enabled = false;
  MOE_ASSIGN_OR_RETURN(const Plan serial, target.MakePlan(graph, bucket));
  target.planning.keep_buffers = true;
  MOE_ASSIGN_OR_RETURN(const Plan spread, target.MakePlan(graph, bucket));

  MOE_ASSIGN_OR_RETURN(const auto bench, Workbench::Create(storage_->target(), /*seed=*/tokens));
  std::vector<void*> addresses = addresses_;
  addresses.resize(graph.values.size());
  addresses[homes] = homes_;
  for (const ValueId id : graph.WithRole(Role::kInput)) {
    MOE_ASSIGN_OR_RETURN(const Tensor input, bench->Normal(graph.values[id].type.Resolve(bucket)));
    addresses[id] = input.data;
  }
  for (const ValueId id : graph.WithRole(Role::kOutput)) {
    const TensorType& type = graph.values[id].type;
    const int sharers = type.dims.rank() == 3 ? ranks_ : 1;
    MOE_ASSIGN_OR_RETURN(const auto output, bench->Allocate(type.Bytes(bucket) / sharers));
    addresses[id] = output.data();
  }
  MOE_ASSIGN_OR_RETURN(
      const auto arena,
      bench->Allocate(std::max({spread.arena_bytes, serial.arena_bytes, overlapped.arena_bytes})));
  Executor executor(link.get());
  MOE_RETURN_IF_ERROR(executor.Reserve(device, serial));
  MOE_RETURN_IF_ERROR(executor.Reserve(device, overlapped));
  const auto run = [&](const Plan& plan, Observer* watcher) {
    return executor.Run(plan, {addresses, arena.data(), plan.bucket}, bench->stream(), watcher);
  };
  const auto time = [&](const Plan& plan) {
    return bench->MedianSeconds([&] { return run(plan, nullptr); });
  };

  OverlapTiming timing{.peer_memory = link->link().peer_memory,
                       .predicted = overlapped.predicted_seconds,
                       .chunks = overlapped.chunks,
                       .keeps_own = overlapped.keeps_own,
                       .resends = overlapped.resends,
                       .follows = overlapped.follows,
                       .slices = overlapped.slices};
  // A whole run leaves in the arena what each stream needs of the other.
  MOE_RETURN_IF_ERROR(run(spread, nullptr));
  MOE_ASSIGN_OR_RETURN(timing.compute, time(OnlyStream(spread, StreamKind::kCompute)));
  MOE_ASSIGN_OR_RETURN(timing.transfer, time(OnlyStream(spread, StreamKind::kCollective)));
  // These two take turns, since a card's clock follows the heat of what it has just run.
  std::array<double, kTurns> serial_times{};
  std::array<double, kTurns> overlapped_times{};
  for (int turn = 0; turn < kTurns; ++turn) {
    MOE_ASSIGN_OR_RETURN(serial_times[turn], time(serial));
    MOE_ASSIGN_OR_RETURN(overlapped_times[turn], time(overlapped));
  }
  MOE_RETURN_IF_ERROR(link->Poll());
  timing.serial = Median(serial_times);
  timing.overlapped = Median(overlapped_times);
  for (const Step& step : overlapped.steps) timing.sent_bytes += step.cost.sent_bytes;
  if (observer != nullptr) {
    Status status = run(overlapped, observer);
    status.Update(bench->stream().Synchronize());
    MOE_RETURN_IF_ERROR(status);
  }
  return timing;
}

}  // namespace moe::tools
