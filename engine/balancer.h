#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/target.h"
#include "graph/passes/replicas.h"
#include "scheduler/arrangement.h"
#include "serialization/checkpoint.h"

namespace moe {

// The busiest rank's load over the mean rank's, and the copies of experts that it took.
struct Balance {
  double before = 1;
  double after = 1;
  int64_t moved = 0;
};

// Gives the layers of `graph` their slots, if `target` balances and has several ranks.
Status PrepareForBalancing(Graph& graph, const Target& target);

// Keeps the slots of a prepared graph filled. Every rank comes to the same arrangements, and copies
// what it newly holds from its checkpoint, so no weight travels between ranks.
class Balancer {
 public:
  using Weights = std::map<ValueId, StoredTensor>;

  // Takes the experts' tensors in `weights` for its source, and leaves there those of all ranks'
  // slots, with the tables. `graph` and `target` must outlive it.
  Balancer(const Graph& graph, const Target& target, Weights& weights);

  // Whether Rearrange writes to a parameter.
  bool Rewrites(ValueId id) const;

  // Collective, between steps. `load` is [layers, experts], and is summed over the ranks.
  // `addresses` has the rank's parameters, by id.
  StatusOr<Balance> Rearrange(std::span<const int64_t> load, std::span<void* const> addresses);

 private:
  struct Layer {
    SlottedLayer values;
    Arrangement arrangement;
    std::vector<int32_t> table;
  };

  StoredTensor ExpertOf(ValueId id, int64_t expert) const;
  std::vector<int32_t> TableOf(const Arrangement& arrangement) const;
  StatusOr<std::vector<int64_t>> Total(std::span<const int64_t> load) const;
  Status Adopt(Layer& layer, const Arrangement& next, std::span<void* const> addresses,
               Stream& stream) const;

  const Graph& graph_;
  const Target& target_;
  Weights sources_;
  std::vector<Layer> layers_;
};

}  // namespace moe
