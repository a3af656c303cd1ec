#pragma once

#include <memory>
#include <vector>

#include "engine/target.h"
#include "serialization/checkpoint.h"

namespace moe {

// The graph of `checkpoint` with the types that it takes on `target`.
StatusOr<Graph> GraphFor(const Checkpoint& checkpoint, const Target& target);

// A checkpoint's weights on a device. Immutable, so any number of threads may share it.
class Model {
 public:
  static StatusOr<std::shared_ptr<const Model>> Load(std::shared_ptr<const Checkpoint> checkpoint,
                                                     Target target, const Progress& progress = {});

  const Checkpoint& checkpoint() const { return *checkpoint_; }
  const Target& target() const { return target_; }
  const Graph& graph() const { return graph_; }

  // A table for Bindings::values of `derived`, a graph made from graph(), with the parameters set.
  std::vector<void*> Addresses(const Graph& derived) const;

 private:
  Status PlaceWeights(const Progress& progress);

  std::shared_ptr<const Checkpoint> checkpoint_;
  Target target_;
  Graph graph_;
  Buffer copies_;  // Of the weights that cannot be read where they lie.
  std::vector<void*> addresses_;
};

}  // namespace moe
