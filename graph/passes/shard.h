#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "graph/passes/placement.h"

namespace moe {

struct Sharding {
  int rank = 0;
  int ranks = 1;
  std::span<const int32_t> expert_ranks;  // See Placement.
  // The rank's own tokens go through its experts apart from those that it receives, so that they
  // need not wait for the exchange. For graphs without gradients.
  bool keep_own = false;
  int tensor_ranks = 1;  // Of a graph that has been through ShardTensors.
};

// Makes one rank's graph of a logical one. The rank has its own tokens and its own experts, and
// the nodes between ep_prepare and ep_combine work on the tokens that it receives:
//
//   pick_ranks -> [ep_prepare] -> local_prepare
//   scatter_rows -> [ep_dispatch] -> local_dispatch -> ... -> local_combine -> [ep_combine] ->
//   sum_rows
//
// Bracketed nodes are collectives; the local_ ones are the logical ops under a label. Gradients
// travel the same way. Those of replicated parameters are summed over the ranks, as is a loss.
//
// With tensor teams all this happens within an expert team: the ranks that have the same index in
// their tensor teams. A layer's result then covers only the experts of those ranks. If that is one
// rank, own_experts stands in for all exchanges.
//
// The caller binds each HomesParameter to Placement::HomesFor, and each of the ExpertWeights, which
// become [per_rank, out, in] as their gradients do, to the rank's own experts.
Status Shard(Graph& graph, const Sharding& sharding);

// A node of the named collective (see ops/defs/collectives.h), on the collective stream.
Node CollectiveNode(std::string_view op, ValueIds inputs, ValueIds outputs, int ranks,
                    int stride = 1);
// As AppendNode, for a collective with one result.
StatusOr<ValueIds> AppendCollective(Graph& graph, std::string_view op, ValueIds inputs,
                                    Attributes attributes);

}  // namespace moe
