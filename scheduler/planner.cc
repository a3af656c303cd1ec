#include "scheduler/planner.h"

#include <algorithm>

#include "ops/defs/team/products.h"
#include "scheduler/arena.h"
#include "scheduler/checker.h"
#include "scheduler/collectives.h"
#include "scheduler/ordering.h"
#include "scheduler/strategy.h"

namespace moe {
namespace {

Operand OperandOf(const Graph& graph, ValueId id, const Sizes& sizes, bool written) {
  if (id == kAbsent) return {};
  const Value& value = graph.values[id];
  const ValueId root = graph.Root(id);
  const Slot slot = graph.values[root].role == Role::kTemporary ? kArena : root;
  const int64_t bytes = value.type.Bytes(sizes);
  return {
      root, value.type, {slot, value.offset + value.chunk * bytes, bytes}, written, value.chunk};
}

StatusOr<Step> MakeStep(const Graph& graph, const Node& node, const Sizes& sizes,
                        const Selector& kernels) {
  const Problem problem = graph.ProblemOf(node, sizes);
  Step step{.stream = node.stream,
            .op = node.op,
            .name = node.label.empty() ? node.op->name : node.label,
            .chunk = node.chunk,
            .cost = CostOf(problem)};
  if (node.op->collective) step.kind = Step::Kind::kCollective;
  if (node.op->collective && !TeamProductOf(*node.op)) {
    step.variant = "transfer";
    MOE_ASSIGN_OR_RETURN(step.kernel, PrepareCollective(problem, kernels));
  } else {
    MOE_ASSIGN_OR_RETURN(const Choice choice, kernels.Select(problem));
    step.variant = choice.variant->name;
    step.tile = choice.tile;
    MOE_ASSIGN_OR_RETURN(step.kernel, kernels.Prepare(problem, choice));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    step.inputs.push_back(OperandOf(graph, node.inputs[i], sizes, node.op->inputs[i].updated));
  }
  for (const ValueId id : node.outputs) step.outputs.push_back(OperandOf(graph, id, sizes, true));
  step.gate = OperandOf(graph, node.gate, sizes, false);
  return step;
}

template <typename Visit>
void ForEachTemporary(Step& step, Visit visit) {
  for (std::vector<Operand>* operands : {&step.inputs, &step.outputs}) {
    for (Operand& operand : *operands) {
      if (operand.value != kAbsent && operand.region.slot == kArena) visit(operand);
    }
  }
  if (step.gate.value != kAbsent) visit(step.gate);
}

// Gives each temporary and workspace its offset, and returns the size of the arena.
int64_t PlaceBuffers(const Schedule& schedule, const Ordering& ordering, bool keep_buffers,
                     std::vector<Step>& steps) {
  struct Buffer {
    int64_t offset = -1;
    int uses_left = 0;
    Clock last_use = kStart;
    bool kept = false;
  };
  std::vector<Buffer> buffers(schedule.graph.values.size());
  for (Step& step : steps) {
    ForEachTemporary(step, [&](const Operand& operand) {
      Buffer& buffer = buffers[operand.value];
      ++buffer.uses_left;
      buffer.kept |= keep_buffers && step.kind == Step::Kind::kCollective &&
                     (operand.written || !IsFloat(operand.type.dtype));
    });
  }

  Arena arena;
  for (int index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    const auto allocate = [&](Buffer& buffer, int64_t bytes) {
      if (buffer.offset < 0)
        buffer.offset =
            arena.Allocate(bytes, step.stream, buffer.kept ? kStart : ordering.after[index]);
      return buffer.offset;
    };
    const auto finish_use = [&](Buffer& buffer) {
      buffer.last_use[static_cast<int>(step.stream)] = index;
      if (--buffer.uses_left == 0 && !buffer.kept) arena.Release(buffer.offset, buffer.last_use);
    };
    ForEachTemporary(step, [&](Operand& operand) {
      const int64_t bytes = schedule.graph.values[operand.value].type.Bytes(schedule.sizes);
      operand.region.offset += allocate(buffers[operand.value], bytes);
    });
    if (const int64_t bytes = step.kernel.workspace_bytes; bytes > 0) {
      Buffer workspace{.uses_left = 1};
      step.workspace = {kArena, allocate(workspace, bytes), bytes};
      finish_use(workspace);
    }
    ForEachTemporary(step, [&](const Operand& operand) { finish_use(buffers[operand.value]); });
  }
  return arena.bytes();
}

// Marks each launch of the compute stream that a collective is neither before nor after.
void LeaveRoomForTransfers(const Ordering& ordering, int multiprocessors,
                           std::vector<Step>& steps) {
  constexpr int kCompute = static_cast<int>(StreamKind::kCompute);
  constexpr int kCollective = static_cast<int>(StreamKind::kCollective);
  const auto transfers = [](const Step& step) {
    return step.kind == Step::Kind::kCollective && step.name != "shut_gate";
  };
  int pending = 0;  // The first collective that the compute stream has not waited for.
  for (int index = 0; index < steps.size(); ++index) {
    if (steps[index].stream != StreamKind::kCompute) continue;
    while (pending < steps.size() &&
           (!transfers(steps[pending]) || pending <= ordering.after[index][kCollective]))
      ++pending;
    if (pending < steps.size() && ordering.after[pending][kCompute] < index) {
      steps[index].spare_multiprocessors = multiprocessors;
    }
  }
}

// The bytes of the temporaries that are written before step `turn` and read from there on.
int64_t SavedBytes(const Schedule& schedule, int turn, std::vector<Step>& steps) {
  std::vector<bool> pending(schedule.graph.values.size());
  int64_t bytes = 0;
  for (int index = 0; index < steps.size(); ++index) {
    ForEachTemporary(steps[index], [&](const Operand& operand) {
      if (index >= turn && pending[operand.value]) {
        bytes += schedule.graph.values[operand.value].type.Bytes(schedule.sizes);
      }
      pending[operand.value] = index < turn;
    });
  }
  return bytes;
}

// Moves the steps of a run to the plan, with the records and waits between them.
void AppendSteps(std::vector<Step>& steps, const Ordering& ordering, const Ordering::Run& run,
                 Plan& plan) {
  const auto record = [&](StreamKind stream) {
    plan.steps.push_back({.kind = Step::Kind::kRecord, .stream = stream, .event = plan.events});
    return plan.events++;
  };
  const auto wait = [&](StreamKind stream, int event) {
    plan.steps.push_back({.kind = Step::Kind::kWait, .stream = stream, .event = event});
  };

  std::map<int, int> events;  // By the node that each follows.
  for (const int node : ordering.waits_for) events.emplace(node, 0);
  events.emplace(run.unjoined, 0);

  const auto end = steps.begin() + run.end;
  const auto first =
      std::ranges::find(steps.begin() + run.begin, end, StreamKind::kCollective, &Step::stream);
  if (first != end && ordering.waits_for[first - steps.begin()] < 0) {
    wait(StreamKind::kCollective, record(StreamKind::kCompute));
  }
  for (int index = run.begin; index < run.end; ++index) {
    const StreamKind stream = steps[index].stream;
    if (const int awaited = ordering.waits_for[index]; awaited >= 0) wait(stream, events[awaited]);
    plan.steps.push_back(std::move(steps[index]));
    if (events.contains(index)) events[index] = record(stream);
  }
  if (run.unjoined >= 0) wait(StreamKind::kCompute, events[run.unjoined]);
}

}  // namespace

StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket, const Selector& kernels,
                        const PlanOptions& options) {
  MOE_ASSIGN_OR_RETURN(const Schedule schedule,
                       ChooseSchedule(std::move(graph), bucket, kernels, options));
  std::vector<Step> steps;
  for (size_t index = 0; const Node& node : schedule.graph.nodes) {
    StatusOr<Step> step = MakeStep(schedule.graph, node, schedule.sizes, kernels);
    if (!step.ok()) return Within(Cat("op ", node.op->name), step.status());
    step->predicted_start = schedule.timeline.starts[index];
    step->predicted_seconds = schedule.timeline.seconds[index++];
    steps.push_back(*std::move(step));
  }
  const Ordering ordering(schedule.graph, schedule.serial);
  LeaveRoomForTransfers(ordering, options.link.multiprocessors, steps);
  Plan plan{.bucket = schedule.sizes,
            .arena_bytes = PlaceBuffers(schedule, ordering, options.keep_buffers, steps),
            .saved_bytes = SavedBytes(schedule, ordering.runs[0].end, steps),
            .resends = schedule.resends,
            .chunks = schedule.chunks,
            .keeps_own = schedule.keeps_own,
            .follows = schedule.follows,
            .slices = schedule.slices,
            .predicted_seconds = schedule.timeline.total};
  AppendSteps(steps, ordering, ordering.runs[0], plan);
  const size_t forward_steps = plan.steps.size();
  AppendSteps(steps, ordering, ordering.runs[1], plan);
  plan.backward_steps = static_cast<int>(plan.steps.size() - forward_steps);
  MOE_RETURN_IF_ERROR(CheckPlan(plan));
  return plan;
}

std::vector<int64_t> BucketSizes(int64_t largest) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < largest; size *= 2) sizes.push_back(size);
  sizes.push_back(largest);
  return sizes;
}

}  // namespace moe
