#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/balancer.h"
#include "engine/target.h"
#include "graph/passes/placement.h"
#include "graph/passes/tensor_shard.h"
#include "serialization/checkpoint.h"

namespace moe {

// The graph of `checkpoint` with the types that it takes on `target`, and in a tensor team with
// this rank's shards, which it lists in `shards` if that is not null.
StatusOr<Graph> GraphFor(const Checkpoint& checkpoint, const Target& target,
                         TensorShards* shards = nullptr);

// A checkpoint's weights on a device. Steps never change it, so any number of threads may share it.
// On several ranks, loading is collective and each rank takes only its own experts and shards.
class Model {
 public:
  // The parameters that are `left_out` get no address: the caller has them.
  static StatusOr<std::shared_ptr<const Model>> Load(std::shared_ptr<const Checkpoint> checkpoint,
                                                     Target target, const Progress& progress = {},
                                                     const std::set<std::string>& left_out = {});

  const Checkpoint& checkpoint() const { return *checkpoint_; }
  const Target& target() const { return target_; }
  const Graph& graph() const { return graph_; }
  // Of the weights that could not be read where they lie.
  int64_t copied_bytes() const { return copied_bytes_; }

  // Overwrites a parameter on `stream`, from the whole tensor. One `on_device` has the type that
  // the model holds it in. One on the host has any, and the stream is waited for.
  Status UpdateWeight(std::string_view name, const Tensor& whole, bool on_device,
                      Stream& stream) const;

  // Collective, between steps. See Balancer::Rearrange.
  StatusOr<Balance> Rebalance(std::span<const int64_t> load) const;

  // A table for Bindings::values of `derived`, a graph made from graph(), with the parameters set.
  std::vector<void*> Addresses(const Graph& derived) const;

 private:
  using Weights = std::map<ValueId, StoredTensor>;

  StatusOr<Weights> ChooseWeights();
  StoredTensor OwnShareOf(ValueId id, StoredTensor whole) const;
  Status PlaceWeights(const Weights& weights, const Progress& progress);

  std::shared_ptr<const Checkpoint> checkpoint_;
  Target target_;
  Graph graph_;
  std::map<int64_t, Placement> placements_;  // By the number of experts.
  std::vector<ValueId> expert_weights_;      // That are dealt out among the ranks.
  TensorShards shards_;
  std::unique_ptr<Balancer> balancer_;  // If the target has expert_replicas.
  Buffer copies_;
  int64_t copied_bytes_ = 0;
  std::vector<void*> addresses_;
};

}  // namespace moe
