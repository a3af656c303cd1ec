#include "tests/support/job.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "graph/passes/placement.h"
#include "ops/ranks/threads.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

constexpr uint8_t kDirt = 0xFF;

Sizes Tokens(int64_t tokens) {
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  return sizes;
}

Placement PlacementOf(const Job& job, int64_t experts) {
  return Must(Placement::Make(experts, job.ranks(), job.expert_ranks));
}

// With the parameters that sharding would add, so that their ids are known.
Graph WithHomes(Graph graph) {
  for (const ValueId id : ExpertWeights(graph)) {
    HomesParameter(graph, graph.values[id].type.dims[0]);
  }
  return graph;
}

// Of the part of a value that a rank has in use.
int64_t LiveElements(const Job& job, int rank, const Value& value) {
  const Dims dims = value.type.Resolve(Tokens(job.tokens[rank]));
  if (!IsByExpert(value)) return dims.Count();
  return std::ssize(PlacementOf(job, dims[0]).ExpertsOf(rank)) * dims.Count(1);
}

std::vector<std::byte> Encode(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> encoded(values.size() * SizeOf(dtype));
  if (dtype == DType::kI32) {
    const std::vector<int32_t> ints(values.begin(), values.end());
    std::ranges::copy(std::as_bytes(std::span(ints)), encoded.begin());
  } else if (!values.empty()) {
    Convert(DType::kF32, values.data(), dtype, encoded.data(), std::ssize(values));
  }
  return encoded;
}

}  // namespace

bool IsByExpert(const Value& value) {
  return value.type.dims.rank() == 3 || value.name.ends_with("w_in_bias") ||
         value.name.ends_with("w_out_bias");
}

double ErrorOf(const std::vector<float>& got, const std::vector<float>& want) {
  double difference = 0, largest = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(got[i])) return INFINITY;
    difference = std::max<double>(difference, std::abs(got[i] - want[i]));
    largest = std::max<double>(largest, std::abs(want[i]));
  }
  return difference == 0 ? 0 : difference / largest;
}

std::vector<Plan> Job::Plans(const Device& device) const {
  std::vector<Plan> plans(ranks());
  for (int rank = 0; rank < ranks(); ++rank) {
    plans[rank] = Must(MakePlan(WithHomes(graph), Tokens(bucket), Selector(device.kernels()),
                                {.rank = rank,
                                 .ranks = ranks(),
                                 .expert_ranks = expert_ranks,
                                 .overlap = overlap,
                                 .keeping = keeping,
                                 .speeds = device.info().speeds,
                                 .link = link}));
  }
  return plans;
}

std::vector<float> Job::ShareOf(int rank, const std::string& name,
                                const std::vector<float>& whole) const {
  const Value& value = graph.values[graph.Find(name)];
  std::vector<float> share;
  const auto take = [&](int64_t first, int64_t count) {
    share.insert(share.end(), whole.begin() + first, whole.begin() + first + count);
  };
  if (IsByExpert(value)) {
    const Dims& dims = value.type.dims;
    for (const int32_t expert : PlacementOf(*this, dims[0]).ExpertsOf(rank)) {
      take(expert * dims.Count(1), dims.Count(1));
    }
  } else if (value.role == Role::kInput || value.type.symbol == Symbol::kTokens) {
    int64_t first = 0;
    for (int other = 0; other < rank; ++other) first += LiveElements(*this, other, value);
    take(first, LiveElements(*this, rank, value));
  } else {
    share = whole;
  }
  return share;
}

RankRun::RankRun(const Job& job, const Plan& plan, Device& device, Communicator& communicator)
    : job_(job),
      plan_(plan),
      device_(device),
      rank_(communicator.rank()),
      executor_(&communicator),
      stream_(Must(device.CreateStream(Priority::kNormal))) {
  Must(executor_.Reserve(device, plan));
  for (const Value& value : WithHomes(job.graph).values) {
    const DType dtype = value.type.dtype;
    const int64_t bytes = value.type.Bytes(plan.bucket);
    if (value.role == Role::kTemporary) {
      addresses_.push_back(nullptr);
    } else if (value.role == Role::kOutput) {
      addresses_.push_back(Place(bytes));
    } else if (!IsFloat(dtype) && value.role == Role::kParameter) {
      const Placement placement = PlacementOf(job, value.type.dims[0]);
      addresses_.push_back(Place(bytes, std::as_bytes(std::span(placement.homes))));
    } else {
      const std::vector<float> share = job.ShareOf(rank_, value.name, job.tensors.at(value.name));
      addresses_.push_back(Place(bytes, Encode(share, dtype)));
    }
  }
  const Sizes bounds = plan.Bounds(Tokens(job.bound));
  const auto counts = plan.LiveCounts(bounds, Tokens(job.tokens[rank_]));
  const std::byte* live_counts = Place(sizeof(counts), std::as_bytes(std::span(counts)));
  std::byte* arena =
      job.link.peer_memory
          ? Keep(Must(communicator.AllocateShared(plan.arena_bytes)), plan.arena_bytes)
          : Place(plan.arena_bytes);
  bindings_ = {addresses_, arena, bounds, reinterpret_cast<const int32_t*>(live_counts)};
}

std::byte* RankRun::Place(int64_t bytes, std::span<const std::byte> start) {
  return Keep(Must(device_.Allocate(bytes, Memory::kDevice)), bytes, start);
}

std::byte* RankRun::Keep(Buffer buffer, int64_t bytes, std::span<const std::byte> start) {
  std::byte* data = buffers_.emplace_back(std::move(buffer)).get();
  Must(stream_->Fill(data, kDirt, bytes));
  if (!start.empty()) Must(stream_->Copy(data, start.data(), std::ssize(start)));
  Must(stream_->Synchronize());
  return data;
}

Status RankRun::Queue(Observer* observer) {
  return executor_.Run(plan_, bindings_, *stream_, observer);
}

Tensors RankRun::Outputs() {
  Tensors outputs;
  for (const ValueId id : job_.graph.WithRole(Role::kOutput)) {
    const Value& value = job_.graph.values[id];
    std::vector<float>& floats = outputs[value.name];
    floats.resize(LiveElements(job_, rank_, value));
    if (floats.empty()) continue;
    std::vector<std::byte> encoded(floats.size() * SizeOf(value.type.dtype));
    Must(stream_->Copy(encoded.data(), addresses_[id], std::ssize(encoded)));
    Must(stream_->Synchronize());
    Convert(value.type.dtype, encoded.data(), DType::kF32, floats.data(), std::ssize(floats));
  }
  return outputs;
}

std::vector<StatusOr<Tensors>> RunOnThreads(const Job& job, const std::vector<Plan>& plans,
                                            const std::shared_ptr<Device>& device) {
  const auto communicators = Must(CreateThreadRanks(job.ranks(), kJobDeadline));
  const auto be_rank = [&](int rank) -> StatusOr<Tensors> {
    MOE_RETURN_IF_ERROR(communicators[rank]->Attach(device));
    RankRun run(job, plans[rank], *device, *communicators[rank]);
    for (int turn = 0; turn < 2; ++turn) {
      Status status = run.Queue();
      status.Update(run.Await());
      MOE_RETURN_IF_ERROR(status);
    }
    return run.Outputs();
  };
  std::vector<std::future<StatusOr<Tensors>>> threads(job.ranks());
  for (int rank = 0; rank < job.ranks(); ++rank) {
    threads[rank] = std::async(std::launch::async, be_rank, rank);
  }
  std::vector<StatusOr<Tensors>> results(job.ranks());
  for (int rank = 0; rank < job.ranks(); ++rank) results[rank] = threads[rank].get();
  return results;
}

}  // namespace moe::test
