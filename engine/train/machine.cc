#include "engine/train/machine.h"

#include <algorithm>
#include <set>

#include "engine/shared_arena.h"
#include "engine/train/update_graphs.h"
#include "engine/value_block.h"
#include "graph/passes/differentiate.h"

namespace moe {
namespace {

// No stored graph can have a name with a space.
constexpr char kArenaName[] = "the arena";
constexpr char kLiveCountsName[] = "the live counts";

}  // namespace

StatusOr<std::unique_ptr<TrainingMachine>> TrainingMachine::Create(
    const TrainingProgram& program, const OptimiserConfig& optimiser,
    std::shared_ptr<const Model> model, std::span<const std::string> steered) {
  auto machine = std::make_unique<TrainingMachine>();
  machine->model_ = std::move(model);
  const Target& target = machine->target();
  machine->executor_ = Executor(target.ranks.get());
  MOE_ASSIGN_OR_RETURN(machine->stream_, target.device->CreateStream(Priority::kNormal));
  // In the order of Routine.
  MOE_RETURN_IF_ERROR(machine->AddRoutine(program.evaluation, program.bucket));
  MOE_RETURN_IF_ERROR(machine->AddRoutine(program.StepGraph(/*add=*/false), program.bucket));
  MOE_RETURN_IF_ERROR(machine->AddRoutine(program.StepGraph(/*add=*/true), program.bucket));
  MOE_RETURN_IF_ERROR(machine->AddRoutine(NormGraph(program.layout, program.ranks), {}));
  MOE_RETURN_IF_ERROR(
      machine->AddRoutine(UpdateGraph(program.layout, optimiser, target.dtype), {}));
  MOE_RETURN_IF_ERROR(machine->Allocate(program, steered));
  return machine;
}

Status TrainingMachine::AddRoutine(StatusOr<Graph> graph, const Sizes& bucket) {
  Bound& routine = routines_.emplace_back();
  MOE_ASSIGN_OR_RETURN(routine.graph, std::move(graph));
  // Sharding would add these itself, where they could not be bound.
  std::set<int64_t> known;
  for (const Node& node : routine.graph.nodes) {
    if (!node.Is("ep_prepare") || !target().ranks) continue;
    const int64_t experts = node.attributes.Int("experts");
    if (known.insert(experts).second) HomesParameter(routine.graph, experts);
  }
  MOE_ASSIGN_OR_RETURN(routine.plan, target().MakePlan(routine.graph, bucket));
  return executor_.Reserve(*target().device, routine.plan);
}

Status TrainingMachine::Allocate(const TrainingProgram& program,
                                 std::span<const std::string> steered) {
  const std::set<std::string_view> moving(steered.begin(), steered.end());
  ValueBlock block;
  const auto reserve = [&](const std::string& name, int64_t bytes) {
    if (!offsets_.contains(name)) offsets_[name] = block.Reserve(bytes);
  };
  const auto reserve_values = [&](const Graph& graph) {
    for (const Value& value : graph.values) {
      const bool held = value.role == Role::kParameter && !moving.contains(value.name);
      if (value.role == Role::kTemporary || held || value.whole != kAbsent) continue;
      reserve(value.name, value.type.Bytes(program.bucket));
    }
  };
  // The groups come first, since parameters and their gradients lie within them.
  reserve_values(routines_[static_cast<int>(Routine::kUpdate)].graph);
  for (const ParameterLayout::Entry& entry : program.layout.entries()) {
    const ParameterLayout::Group& group = program.layout.groups()[entry.group];
    offsets_[entry.name] =
        offsets_[NameOf(Array::kWeights, entry.group)] + entry.offset * SizeOf(group.dtype);
    if (group.bucket()) continue;
    offsets_[GradientName(entry.name)] =
        offsets_[NameOf(Array::kGradient, entry.group)] + entry.offset * SizeOf(DType::kF32);
  }
  const int64_t lasting = block.bytes();
  for (const Bound& routine : routines_) reserve_values(routine.graph);
  reserve(kLiveCountsName, kSymbolCount * sizeof(int32_t));
  reserve(kArenaName, SharesArenas(target()) ? 0 : LargestArena());
  bytes_ = block.bytes();
  MOE_ASSIGN_OR_RETURN(
      memory_,
      target().Allocate(bytes_, Cat("training (", ByteCount(lasting), " of weights and optimiser, ",
                                    ByteCount(bytes_ - lasting), " for ",
                                    program.bucket[Symbol::kTokens], " tokens at a time)")));

  const Graph& served = model_->graph();
  const std::vector<void*> addresses = model_->Addresses(served);
  std::map<std::string_view, void*> held;
  for (const ValueId id : served.WithRole(Role::kParameter))
    held[served.values[id].name] = addresses[id];
  for (Bound& routine : routines_) {
    for (const Value& value : routine.graph.values) {
      void*& address = routine.addresses.emplace_back();
      if (offsets_.contains(value.name)) {
        address = Address(value.name);
      } else if (value.role == Role::kParameter) {
        address = held.at(value.name);
      }
    }
  }
  Status status = stream_->Fill(memory_.get(), 0, offsets_[kArenaName]);
  status.Update(stream_->Synchronize());
  return status;
}

std::string TrainingMachine::CollectiveHashes() const {
  std::string hashes;
  for (const Bound& routine : routines_) hashes += Cat(routine.plan.CollectiveHash(), " ");
  return hashes;
}

int64_t TrainingMachine::LargestArena() const {
  int64_t bytes = 0;
  for (const Bound& routine : routines_) bytes = std::max(bytes, routine.plan.arena_bytes);
  return bytes;
}

Status TrainingMachine::ShareArena() {
  if (!SharesArenas(target())) return OkStatus();
  MOE_ASSIGN_OR_RETURN(shared_arena_, target().ranks->AllocateShared(LargestArena()));
  bytes_ += LargestArena();
  return OkStatus();
}

Status TrainingMachine::Run(Routine routine, Part part, int64_t rows, int64_t most_rows) {
  MOE_RETURN_IF_ERROR(failure_);
  const Bound& bound = routines_[static_cast<int>(routine)];
  Sizes sizes;
  sizes[Symbol::kTokens] = std::max<int64_t>(most_rows, 1);
  std::byte* const arena = shared_arena_ ? shared_arena_.get() : Address(kArenaName);
  Bindings bindings{bound.addresses, arena, bound.plan.Bounds(sizes)};
  // Kernels are at their best when the host knows the rows, as it does if all are live.
  if (rows < bindings.sizes[Symbol::kTokens]) {
    sizes[Symbol::kTokens] = rows;
    const auto counts = bound.plan.LiveCounts(bindings.sizes, sizes);
    MOE_RETURN_IF_ERROR(Upload(kLiveCountsName, std::as_bytes(std::span(counts))));
    bindings.live_counts = reinterpret_cast<const int32_t*>(Address(kLiveCountsName));
  }
  return Finish(executor_.Run(bound.plan, bindings, *stream_, /*observer=*/nullptr, part));
}

Status TrainingMachine::Upload(std::string_view name, std::span<const std::byte> bytes,
                               int64_t offset) {
  MOE_RETURN_IF_ERROR(failure_);
  return Finish(stream_->Copy(Address(name) + offset, bytes.data(), std::ssize(bytes)));
}

Status TrainingMachine::Download(std::string_view name, std::span<std::byte> bytes,
                                 int64_t offset) {
  MOE_RETURN_IF_ERROR(failure_);
  return Finish(stream_->Copy(bytes.data(), Address(name) + offset, std::ssize(bytes)));
}

Status TrainingMachine::Upload(const NamedResults& tensors) {
  MOE_RETURN_IF_ERROR(failure_);
  Status status;
  for (const auto& [name, tensor] : tensors) {
    if (!offsets_.contains(name) || tensor.bytes.empty()) continue;
    status.Update(stream_->Copy(Address(name), tensor.bytes.data(), std::ssize(tensor.bytes)));
  }
  return Finish(status);
}

Status TrainingMachine::Zero(std::string_view name, int64_t bytes) {
  MOE_RETURN_IF_ERROR(failure_);
  return Finish(stream_->Fill(Address(name), 0, bytes));
}

Status TrainingMachine::Finish(Status queued) {
  if (!queued.ok() && target().ranks) target().ranks->Abort(queued);
  queued.Update(executor_.Await(*stream_));
  return failure_ = queued;
}

}  // namespace moe
