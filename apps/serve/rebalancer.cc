#include "serve/rebalancer.h"

#include <utility>

namespace moe::serve {

void Rebalancer::AfterStep() {
  if (interval_ == 0 || ++steps_ % interval_ != 0) return;
  std::vector<int64_t> counters(counted_.size());
  context_.ReadLoad(counters).value();
  // Each interval weighs half as much as the next, so that one odd request moves little.
  for (size_t i = 0; i < counters.size(); ++i)
    recent_[i] = recent_[i] / 2 + counters[i] - counted_[i];
  counted_ = std::move(counters);
  const moe_balance balance = model_.Balance(recent_).value();
  stats_ = {.busiest = balance.after, .moved = stats_.moved + balance.moved};
}

}  // namespace moe::serve
