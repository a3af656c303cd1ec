#include "scheduler/strategy.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "graph/passes/arrivals.h"
#include "graph/passes/fp8.h"
#include "graph/passes/fp8_training.h"
#include "graph/passes/recompute.h"
#include "graph/passes/shard.h"
#include "graph/passes/slice_returns.h"
#include "graph/passes/split.h"
#include "graph/passes/stored_products.h"
#include "scheduler/gates.h"
#include "scheduler/team_fusion.h"

namespace moe {
namespace {

// The model knows transfers well and kernels less so. To be chosen over the serial schedule,
// another must still win if its kernels take this share longer than predicted.
constexpr double kKernelDoubt = 0.09;
// And of two that overlap, the more elaborate must be quicker by a factor. It is larger for more
// chunks, whose smaller kernels fall further short of the model.
constexpr double kMargin = 1.01;
constexpr double kChunksMargin = 1.03;
// Per layer, what the serial schedule saves by launching each kernel during the one before it.
constexpr double kLaunchesSaved = 8;
// Fewer tokens than this arrive all at once.
constexpr int64_t kLeastToFollow = 256;

struct Strategy {
  int chunks = 1;
  bool keep_own = false;
  bool serial = false;
  bool follow = false;
  int slices = 1;
};

bool HasBackward(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.stage.backward; });
}

double KernelSeconds(const Schedule& schedule) {
  double seconds = 0;
  for (size_t index = 0; index < schedule.graph.nodes.size(); ++index) {
    if (!schedule.graph.nodes[index].op->collective) seconds += schedule.timeline.seconds[index];
  }
  return seconds;
}

// A copy to which passes can add values without moving them all.
Graph RoomyCopy(const Graph& graph) {
  Graph copy;
  copy.values.reserve(2 * graph.values.size());
  copy = graph;
  return copy;
}

// The rank's own graph, which is the same for all strategies that agree on `keep_own`.
struct Draft {
  Graph graph;
  bool resends = false;
};
// One for each way to keep what backward needs.
using Drafts = std::vector<Draft>;

class Candidates {
 public:
  Candidates(const Sizes& bucket, const Selector& kernels, const PlanOptions& options)
      : bucket_(bucket), kernels_(kernels), options_(options) {}

  bool Divides(int chunks) const {
    return chunks == 1 || bucket_[Symbol::kTokens] % (chunks * kChunkGranule) == 0;
  }

  StatusOr<Drafts> DraftsOf(Graph graph, bool keep_own) const {
    if (options_.ranks > 1) {
      MOE_RETURN_IF_ERROR(Shard(graph, {options_.rank, options_.ranks, options_.expert_ranks,
                                        keep_own, options_.tensor_ranks}));
    }
    const bool keeps = SavesReceivedRows(graph);
    Drafts drafts;
    if (keeps && options_.keeping == Keeping::kCheaper) drafts.push_back({RoomyCopy(graph)});
    drafts.push_back({std::move(graph), keeps && options_.keeping != Keeping::kTokens});
    for (Draft& draft : drafts) {
      if (draft.resends) {
        MOE_RETURN_IF_ERROR(KeepProducts(draft.graph));
      } else if (keeps) {
        KeepReceivedTokens(draft.graph);
      }
    }
    return drafts;
  }

  StatusOr<Schedule> Make(Graph graph, const Strategy& strategy) const {
    MOE_ASSIGN_OR_RETURN(Drafts drafts, DraftsOf(std::move(graph), strategy.keep_own));
    return Quickest(drafts, strategy, [](Graph& draft) { return std::move(draft); });
  }

  StatusOr<Schedule> Make(const Drafts& drafts, const Strategy& strategy) const {
    return Quickest(drafts, strategy, RoomyCopy);
  }

 private:
  bool SavesReceivedRows(const Graph& graph) const {
    return options_.teams() > 1 && HasBackward(graph);
  }

  // `take` moves or copies a draft's graph.
  StatusOr<Schedule> Quickest(auto& drafts, const Strategy& strategy, auto take) const {
    std::optional<Schedule> best;
    for (auto& draft : drafts) {
      MOE_ASSIGN_OR_RETURN(Schedule next, Finish(take(draft.graph), draft.resends, strategy));
      if (!best || next.timeline.total < best->timeline.total) best = std::move(next);
    }
    return *std::move(best);
  }

  StatusOr<Schedule> Finish(Graph graph, bool resends, const Strategy& strategy) const {
    const bool trains = SavesReceivedRows(graph);
    if (strategy.chunks > 1 && !trains && HasBackward(graph))
      return Unsupported("a training step without exchanges has nothing to cut into chunks");
    Schedule schedule{.sizes = Plan{.chunks = strategy.chunks}.Bounds(bucket_),
                      .chunks = strategy.chunks,
                      .keeps_own = strategy.keep_own && options_.teams() > 1,
                      .resends = resends,
                      .serial = strategy.serial};
    if (strategy.chunks > 1) {
      MOE_RETURN_IF_ERROR((trains ? SplitExperts : SplitTokens)(graph, strategy.chunks));
    }
    for (const Value& value : graph.values) {
      MOE_REQUIRE(value.type.symbol != Symbol::kCapacity ||
                      value.type.Resolve(schedule.sizes)[0] <= std::numeric_limits<int32_t>::max(),
                  bucket_[Symbol::kTokens], " tokens on each of ", options_.ranks,
                  " ranks are too many for one step");
    }
    MOE_RETURN_IF_ERROR(LowerFp8Training(graph, schedule.sizes));
    MOE_RETURN_IF_ERROR(LowerToFp8(graph));
    schedule.graph = std::move(graph);
    FuseAndOrder(schedule, strategy);
    return schedule;
  }

  void FuseAndOrder(Schedule& schedule, const Strategy& strategy) const {
    Graph& graph = schedule.graph;
    FuseAndGate(schedule, kernels_, strategy.follow);
    if (strategy.slices > 1) schedule.slices = SliceReturns(graph, strategy.slices);
    if (options_.link.peer_memory) ExpectRowsInUse(graph);
    const CostModel model{options_.speeds, options_.link};
    // Such a kernel takes the whole GPU while it waits for its peers, so nothing may run beside it.
    if (strategy.serial) FuseWithCollectives(graph, schedule.sizes, kernels_, model);
    const bool reorder = options_.ranks > 1 && !strategy.serial;
    schedule.timeline = reorder ? ScheduleNodes(graph, schedule.sizes, model)
                                : SerialTimeline(graph, schedule.sizes, model);
    if (!schedule.follows) return;
    if (strategy.chunks > 1 && CarryPreparations(graph))
      schedule.timeline = ScheduleNodes(graph, schedule.sizes, model);
    ShutGates(schedule);
  }

  const Sizes& bucket_;
  const Selector& kernels_;
  const PlanOptions& options_;
};

}  // namespace

StatusOr<Schedule> ChooseSchedule(Graph graph, const Sizes& bucket, const Selector& kernels,
                                  const PlanOptions& options) {
  LowerStoredProducts(graph);
  const Candidates candidates(bucket, kernels, options);
  const Overlap& overlap = options.overlap;
  MOE_REQUIRE(overlap.chunks >= 0 && overlap.chunks <= kMaxChunks, "chunks is ", overlap.chunks,
              ", expected 1 to ", kMaxChunks, ", or 0 to leave it to the cost model");
  if (options.ranks == 1) return candidates.Make(std::move(graph), {});
  MOE_REQUIRE(options.link.bytes_per_second > 0, "the link's speed must be more than 0");
  if (!overlap.enabled) return candidates.Make(std::move(graph), {.serial = true});

  // Keeping its own tokens apart makes the order of a token's sum depend on which rank holds it.
  const bool may_keep_own = !kernels.policy().invariant_only;
  const bool may_follow = overlap.follow && options.link.peer_memory && options.teams() > 1;
  if (overlap.chunks > 0) {
    MOE_REQUIRE(may_keep_own || !overlap.keep_own,
                "keep_own makes a token's bits depend on its rank, so it cannot go with the "
                "invariant kernels");
    int chunks = overlap.chunks;
    while (!candidates.Divides(chunks)) --chunks;
    StatusOr<Schedule> asked = candidates.Make(
        RoomyCopy(graph), {chunks, overlap.keep_own, /*serial=*/false, may_follow, overlap.slices});
    // A graph that cannot be split still overlaps what it can.
    if (!absl::IsUnimplemented(asked.status())) return asked;
    return candidates.Make(std::move(graph), {});
  }

  const double layers =
      std::ranges::count_if(graph.nodes, [](const Node& node) { return node.Is("ep_prepare"); });
  // Only that strategy shards the graph anew, and the experts' gradients rule it out.
  std::optional<Graph> to_keep_own;
  if (may_keep_own && options.teams() > 1 && !HasNode(graph, "ep_combine_grad"))
    to_keep_own = RoomyCopy(graph);
  MOE_ASSIGN_OR_RETURN(const Drafts drafts, candidates.DraftsOf(std::move(graph), false));
  MOE_ASSIGN_OR_RETURN(Schedule best, candidates.Make(drafts, {.serial = true}));
  const double serial =
      best.timeline.total - layers * kLaunchesSaved * options.speeds.launch_seconds;
  const auto consider = [&](const Strategy& strategy) {
    StatusOr<Schedule> schedule = strategy.keep_own
                                      ? candidates.Make(*std::move(to_keep_own), strategy)
                                      : candidates.Make(drafts, strategy);
    if (!schedule.ok()) return std::numeric_limits<double>::infinity();
    const double total = schedule->timeline.total;
    const double margin = strategy.chunks > best.chunks ? kChunksMargin : kMargin;
    if (total + kKernelDoubt * KernelSeconds(*schedule) < serial &&
        (best.serial || total * margin < best.timeline.total)) {
      best = *std::move(schedule);
    }
    return total;
  };
  // Smaller chunks hide more, but each reads all the weights again.
  const auto consider_more_chunks = [&](double previous, const auto& consider_chunks) {
    for (int chunks = 2; chunks <= kMaxChunks && candidates.Divides(chunks); chunks *= 2) {
      const double total = consider_chunks(chunks);
      if (total >= std::exchange(previous, total)) break;
    }
  };
  const double whole = consider({});
  if (to_keep_own) consider({.keep_own = true});
  consider_more_chunks(whole, [&](int chunks) { return consider({chunks}); });
  if (!may_follow || bucket[Symbol::kTokens] < kLeastToFollow) return best;

  // Following hides a dispatch and slices hide a combine, with no weight read twice.
  const auto consider_following = [&](int chunks) {
    double least = consider({.chunks = chunks, .follow = true});
    for (int slices = 2; slices <= kMaxSlices; slices *= 2) {
      const double total = consider({.chunks = chunks, .follow = true, .slices = slices});
      if (total >= least) break;
      least = total;
    }
    return least;
  };
  consider_more_chunks(consider_following(1), consider_following);
  return best;
}

}  // namespace moe
