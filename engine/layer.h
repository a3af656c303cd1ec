#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/direct_call.h"
#include "engine/weight_quantiser.h"
#include "graph/layers/feed_forward.h"

namespace moe {

// One call's tensors, dense, on the layer's device and in its compute type.
struct LayerTensors {
  Tensor x;       // [tokens, hidden]
  Tensor router;  // [experts, hidden]
  Tensor w_in;    // [experts, 2 * width, hidden]
  Tensor w_out;   // [experts, hidden, width]
  Tensor y;       // [tokens, hidden]
  // In place of the router, each [tokens, top_k].
  Tensor expert_ids;      // i32
  Tensor expert_weights;  // f32
  // Where w_in and w_out are codes.
  Tensor w_in_scales;
  Tensor w_out_scales;
  // With MoeConfig::biased: f32, an element for each row of router, w_in and w_out.
  Tensor logit_bias;
  Tensor w_in_bias;
  Tensor w_out_bias;
};

struct LayerOptions {
  int64_t max_tokens = 0;
  bool trains = false;
  bool caller_routes = false;
  bool fp8 = false;
  std::optional<Packing> packing;  // Not with fp8.
};

// The graph that a layer's forward plans are made of, for the ids by which they name operands.
StatusOr<Graph> ForwardGraphOfLayer(int64_t hidden, const MoeConfig& config, DType dtype,
                                    const LayerOptions& options);

// One MoE layer on the caller's tensors, with no memory of its own. Immutable, so any number of
// threads may call it at once, on one rank. A call allocates nothing and waits for nothing, so it
// can be captured.
class Layer {
 public:
  // `config` has no shared expert.
  static StatusOr<std::unique_ptr<Layer>> Create(Target target, int64_t hidden,
                                                 const MoeConfig& config,
                                                 const LayerOptions& options);

  const Target& target() const { return target_; }
  StatusOr<const Plan*> PlanFor(int64_t tokens) const { return forward_.PlanFor(tokens); }
  StatusOr<int64_t> WorkspaceBytes(int64_t tokens) const { return forward_.WorkspaceBytes(tokens); }
  // For the calls that have `saved`.
  StatusOr<int64_t> TrainingWorkspaceBytes(int64_t tokens) const;
  StatusOr<int64_t> SavedBytes(int64_t tokens) const;

  // With `saved`, it leaves there the routing and the product before SwiGLU, for Backward. On
  // several ranks none has more than `most_tokens`.
  Status Forward(const LayerTensors& tensors, std::span<std::byte> workspace, Stream& stream,
                 std::span<std::byte> saved = {}, int64_t most_tokens = 0) const;
  // Reads gradients.y and writes the others. `tensors`, whose y it ignores, and `saved` are as
  // Forward had and left them.
  Status Backward(const LayerTensors& tensors, const LayerTensors& gradients,
                  std::span<std::byte> workspace, Stream& stream, std::span<std::byte> saved) const;

  // Makes a quantised layer's w_in or w_out, and its scales, of that tensor in the compute type.
  Status QuantiseWeights(const Tensor& weights, const Tensor& codes, const Tensor& scales,
                         Stream& stream) const;

  // Under the ranks' deadline.
  Status Await(Stream& stream) const { return forward_.Await(stream); }

 private:
  struct Training {
    DirectCall forward;
    DirectCall backward;
  };

  Status MakeCalls(int64_t hidden, const MoeConfig& config, const LayerOptions& options);
  Status MakeQuantisers(const Graph& logical, std::optional<Packing> packing);
  Status RequireTraining() const;

  Target target_;

  DirectCall forward_;
  std::optional<Training> training_;
  std::vector<WeightQuantiser> quantisers_;  // For w_in and for w_out, or none.
};

}  // namespace moe
