#pragma once

#include <memory>
#include <vector>

#include "engine/target.h"
#include "graph/layers/feed_forward.h"

namespace moe {

// One call's tensors, dense, on the layer's device and in its compute type.
struct LayerTensors {
  Tensor x;       // [tokens, hidden]
  Tensor router;  // [experts, hidden]
  Tensor w_in;    // [experts, 2 * width, hidden]
  Tensor w_out;   // [experts, hidden, width]
  Tensor y;       // [tokens, hidden]
};

// One MoE layer on the caller's tensors: a plan for each bucket, and no memory of its own.
// Immutable, so any number of threads may call it at once.
class Layer {
 public:
  // `config` has no shared expert.
  static StatusOr<std::unique_ptr<Layer>> Create(Target target, int64_t hidden,
                                                 const MoeConfig& config, int64_t max_tokens);

  const Target& target() const { return target_; }
  StatusOr<const Plan*> PlanFor(int64_t tokens) const;
  StatusOr<int64_t> WorkspaceBytes(int64_t tokens) const;

  // Queues the layer. It allocates nothing and waits for nothing, so it can be captured.
  Status Forward(const LayerTensors& tensors, std::span<std::byte> workspace, Stream& stream) const;

 private:
  static constexpr int kOperands = 5;

  Target target_;
  Graph graph_;
  std::array<ValueId, kOperands> operands_{};  // In the order of LayerTensors.
  std::vector<Plan> plans_;
};

}  // namespace moe
