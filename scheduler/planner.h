#pragma once

#include <vector>

#include "graph/graph.h"
#include "ops/device/communicator.h"
#include "ops/select/selector.h"
#include "scheduler/plan.h"

namespace moe {

// What a rank keeps of an MoE layer for its backward pass. Keeping all would take room for every
// token of every rank.
enum class Keeping {
  kCheaper,   // Of the next two, by the cost model.
  kTokens,    // The tokens that it received. Their first product is computed again.
  kProducts,  // That product, up to a capacity. The tokens are sent again.
};

// How hard to try to hide transfers.
struct Overlap {
  bool enabled = true;  // Otherwise nothing runs beside a transfer.
  // 0 leaves both to the cost model. A bucket that does not divide takes fewer chunks.
  int chunks = 0;
  bool keep_own = false;  // With `chunks`: see Plan::keeps_own.
  // Over peer memory, the experts' first product may start on rows that have arrived while others
  // are under way. With `chunks` it does wherever it can.
  bool follow = true;
  int slices = 1;  // With `chunks`: see SliceReturns.
};

struct PlanOptions {
  int rank = 0;
  int ranks = 1;
  std::vector<int32_t> expert_ranks;  // See Placement.
  Overlap overlap;
  Keeping keeping = Keeping::kCheaper;
  Speeds speeds;
  Link link;
  // Gives what collectives receive, and the counts that they follow, places of their own. Then
  // after a whole run, each stream's steps can be timed alone.
  bool keep_buffers = false;
  // So many adjacent ranks are a tensor team: they hold the same tokens, and each a shard of the
  // dense weights (see ShardTensors). It divides `ranks`.
  int tensor_ranks = 1;

  int teams() const { return ranks / tensor_ranks; }
  int team() const { return rank / tensor_ranks; }
  int index_in_team() const { return rank % tensor_ranks; }
};

// Shards, splits and fuses `graph` for the sizes of `bucket`, chooses its kernels, orders its
// streams and places its temporaries. The plan has passed CheckPlan.
StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket, const Selector& kernels,
                        const PlanOptions& options);

// The sizes worth a plan of their own, up to `largest`: the powers of two below it, and itself.
std::vector<int64_t> BucketSizes(int64_t largest);

}  // namespace moe
