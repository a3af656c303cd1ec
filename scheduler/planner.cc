#include "scheduler/planner.h"

#include <algorithm>
#include <unordered_map>

#include "ops/defs/team/products.h"
#include "scheduler/buffers.h"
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
  step.inputs.reserve(node.inputs.size());
  step.outputs.reserve(node.outputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    step.inputs.push_back(OperandOf(graph, node.inputs[i], sizes, node.op->inputs[i].updated));
  }
  for (const ValueId id : node.outputs) step.outputs.push_back(OperandOf(graph, id, sizes, true));
  step.gate = OperandOf(graph, node.gate, sizes, false);
  return step;
}

// For each node, whether it is on the compute stream with a transfer neither before nor after it.
std::vector<bool> BesideTransfers(const std::vector<Node>& nodes, const Ordering& ordering) {
  constexpr int kCompute = static_cast<int>(StreamKind::kCompute);
  constexpr int kCollective = static_cast<int>(StreamKind::kCollective);
  const auto transfers = [](const Node& node) {
    return node.op->collective && node.op->name != "shut_gate";
  };
  std::vector<bool> beside(nodes.size());
  int pending = 0;  // The first collective that the compute stream has not waited for.
  for (int index = 0; index < nodes.size(); ++index) {
    if (nodes[index].stream != StreamKind::kCompute) continue;
    while (pending < nodes.size() &&
           (!transfers(nodes[pending]) || pending <= ordering.after[index][kCollective]))
      ++pending;
    beside[index] = pending < nodes.size() && ordering.after[pending][kCompute] < index;
  }
  return beside;
}

// Steps are large, and a plan's are too many for a cache. So all that looks ahead is worked out
// from the nodes, and each step is written once, in its place.
class PlanWriter {
 public:
  PlanWriter(const Schedule& schedule, const Selector& kernels, const PlanOptions& options)
      : schedule_(schedule),
        nodes_(schedule.graph.nodes),
        kernels_(kernels),
        link_(options.link),
        ordering_(schedule.graph, schedule.serial),
        beside_transfers_(BesideTransfers(nodes_, ordering_)),
        buffers_(schedule.graph, schedule.sizes, options.keep_buffers),
        plan_{.bucket = schedule.sizes,
              .resends = schedule.resends,
              .chunks = schedule.chunks,
              .keeps_own = schedule.keeps_own,
              .follows = schedule.follows,
              .slices = schedule.slices,
              .predicted_seconds = schedule.timeline.total} {}

  StatusOr<Plan> Write() && {
    for (const int node : ordering_.waits_for) Await(node);
    for (const Ordering::Run& run : ordering_.runs) Await(run.unjoined);
    // A record and a wait for each event, and for the fork of each run.
    plan_.steps.reserve(nodes_.size() + 2 * (events_.size() + ordering_.runs.size()));

    MOE_RETURN_IF_ERROR(WriteRun(ordering_.runs[0]));
    const size_t forward_steps = plan_.steps.size();
    plan_.saved_bytes = buffers_.awaited_bytes();
    MOE_RETURN_IF_ERROR(WriteRun(ordering_.runs[1]));
    plan_.backward_steps = static_cast<int>(plan_.steps.size() - forward_steps);
    plan_.arena_bytes = buffers_.arena_bytes();
    return std::move(plan_);
  }

 private:
  void Await(int node) {
    if (node >= 0) events_.emplace(node, 0);
  }

  int Record(StreamKind stream) {
    plan_.steps.push_back({.kind = Step::Kind::kRecord, .stream = stream, .event = plan_.events});
    return plan_.events++;
  }

  void Wait(StreamKind stream, int event) {
    plan_.steps.push_back({.kind = Step::Kind::kWait, .stream = stream, .event = event});
  }

  // Its nodes, with the records and waits between them.
  Status WriteRun(const Ordering::Run& run) {
    const auto end = nodes_.begin() + run.end;
    const auto first =
        std::ranges::find(nodes_.begin() + run.begin, end, StreamKind::kCollective, &Node::stream);
    if (first != end && ordering_.waits_for[first - nodes_.begin()] < 0) {
      Wait(StreamKind::kCollective, Record(StreamKind::kCompute));
    }
    for (int index = run.begin; index < run.end; ++index) {
      const StreamKind stream = nodes_[index].stream;
      const int awaited = ordering_.waits_for[index];
      if (awaited >= 0) Wait(stream, events_[awaited]);
      MOE_RETURN_IF_ERROR(WriteNode(index));
      if (events_.contains(index)) events_[index] = Record(stream);
    }
    if (run.unjoined >= 0) Wait(StreamKind::kCompute, events_[run.unjoined]);
    return OkStatus();
  }

  Status WriteNode(int index) {
    StatusOr<Step> step = MakeStep(schedule_.graph, nodes_[index], schedule_.sizes, kernels_);
    if (!step.ok()) return Within(Cat("op ", nodes_[index].op->name), step.status());
    if (beside_transfers_[index]) step->spare_multiprocessors = link_.multiprocessors;
    step->predicted_start = schedule_.timeline.starts[index];
    step->predicted_seconds = schedule_.timeline.seconds[index];
    buffers_.Place(*step, index, ordering_.after[index]);
    plan_.steps.push_back(*std::move(step));
    return OkStatus();
  }

  const Schedule& schedule_;
  const std::vector<Node>& nodes_;
  const Selector& kernels_;
  const Link& link_;
  const Ordering ordering_;
  const std::vector<bool> beside_transfers_;
  Buffers buffers_;
  std::unordered_map<int, int> events_;  // By the node that each follows.
  Plan plan_;
};

}  // namespace

StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket, const Selector& kernels,
                        const PlanOptions& options) {
  MOE_ASSIGN_OR_RETURN(Schedule schedule,
                       ChooseSchedule(std::move(graph), bucket, kernels, options));
  MOE_ASSIGN_OR_RETURN(Plan plan, PlanWriter(schedule, kernels, options).Write());
  schedule = {};  // The checker can have its memory.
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
