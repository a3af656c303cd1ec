#include "scheduler/team_fusion.h"

#include <algorithm>

#include "graph/passes/team_products.h"
#include "ops/base/arithmetic.h"

namespace moe {
namespace {

// The smallest tile of a fused kernel, which never splits a sum among blocks.
constexpr int64_t kLeastTileRows = 64;
constexpr int64_t kTileColumns = 128;
// So many of a GPU's multiprocessors are enough to keep its memory busy.
constexpr double kSaturatingShare = 0.4;

// Fusion saves the transfer's time and its launches. But a few rows on a narrow weight make too few
// tiles to read it at full speed, as a product alone would.
bool IsQuickerFused(const Problem& problem, const CostModel& model) {
  const Cost cost = CostOf(problem);
  const auto tiles = static_cast<double>(CeilDiv(problem.inputs[0].dims[0], kLeastTileRows) *
                                         CeilDiv(problem.inputs[1].dims[0], kTileColumns));
  const double needed = kSaturatingShare * model.speeds.multiprocessors / model.link.sharers;
  const double reading = cost.bytes / model.speeds.bytes_per_second;
  const double lost = reading * std::max(needed / tiles - 1, 0.0);
  return lost < 2 * model.speeds.launch_seconds + cost.sent_bytes / model.link.bytes_per_second;
}

}  // namespace

void FuseWithCollectives(Graph& graph, const Sizes& sizes, const Selector& kernels,
                         const CostModel& model) {
  if (!model.link.peer_memory) return;
  FuseTeamProducts(graph, [&](const Node& fused) {
    const Problem problem = graph.ProblemOf(fused, sizes);
    const StatusOr<Choice> choice = kernels.Select(problem);
    if (!choice.ok() || choice->variant->portable) return false;
    return kernels.policy().WishFor(*choice->variant) != KernelPolicy::Wish::kNone ||
           IsQuickerFused(problem, model);
  });
}

}  // namespace moe
