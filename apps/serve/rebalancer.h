#pragma once

#include <cstdint>
#include <vector>

#include "engine/cpp/context.h"
#include "serve/job.h"

namespace moe::serve {

// Balances a model's experts after every so many steps, by the load of late.
class Rebalancer {
 public:
  // `context` counts a load of `counters` entries. An interval of 0 never balances.
  Rebalancer(Model& model, Context& context, int64_t counters, int64_t interval)
      : model_(model),
        context_(context),
        interval_(interval),
        counted_(counters),
        recent_(counters) {}

  // Collective: every rank calls it after each step. Throws if a device or a rank fails.
  void AfterStep();

  const BalanceStats& stats() const { return stats_; }

 private:
  Model& model_;
  Context& context_;
  int64_t interval_;
  int64_t steps_ = 0;
  std::vector<int64_t> counted_;  // The counters, when they were last read.
  std::vector<int64_t> recent_;
  BalanceStats stats_;
};

}  // namespace moe::serve
