#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/layer.h"
#include "engine/tools/workbench.h"

namespace moe::tools {

// Of one call.
struct LayerTiming {
  struct Launch {
    std::string_view op;
    std::string_view variant;
    double seconds;
  };

  double seconds = 0;
  double touched_experts = 0;  // The mean over the inputs.
  // The least that any implementation does: the experts' products, and one pass over the touched
  // experts, the router, x and y.
  Cost least;
  std::vector<Launch> launches;
};

// Times Layer::Forward on random weights. Calls take turns over several inputs, so that one does
// not find its experts in a cache.
class LayerBench {
 public:
  // Of the options, only those of quantisation are read.
  static StatusOr<std::unique_ptr<LayerBench>> Create(const Target& target, int64_t hidden,
                                                      const MoeConfig& config,
                                                      const LayerOptions& options = {});

  // With `each_launch`, also times every launch on its own.
  StatusOr<LayerTiming> Run(int64_t tokens, bool each_launch) const;

 private:
  Status DrawWeights(const Layer& layer);
  Status DrawMatrices(const Layer& layer, const Dims& dims, Tensor& weights, Tensor& scales);
  Status Quantise(const Layer& layer, Tensor& weights, Tensor& scales);
  StatusOr<double> MeanTouchedExperts(Workbench& bench, std::span<const LayerTensors> calls) const;
  StatusOr<std::vector<LayerTiming::Launch>> TimeLaunches(
      Workbench& bench, const Plan& plan, std::span<const LayerTensors> calls) const;

  int64_t hidden_ = 0;
  MoeConfig config_;
  LayerOptions options_;
  Graph graph_;  // The layer's, for the ids by which its plans name their operands.
  std::unique_ptr<Workbench> storage_;
  LayerTensors weights_;  // In storage_; x and y are absent.
};

}  // namespace moe::tools
