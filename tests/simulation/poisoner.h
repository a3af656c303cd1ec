#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <vector>

#include "scheduler/executor.h"

namespace moe::simulation {

// Follows a plan's temporaries through runs on simulated streams, and fills each with dirt when its
// last user, in the simulation's order, has finished.
//
// Kernels follow indices unchecked. So where an unsound plan would hand a step integers other than
// those that were written, the simulation ends in an error before that step can crash.
class Poisoner final : public Observer {
 public:
  Poisoner(const Plan& plan, std::byte* arena);

  Status Before(const Step& step, int index, Stream& stream) override;
  Status After(const Step& step, int index, Stream& stream) override;

 private:
  struct Temporary {
    int64_t begin = std::numeric_limits<int64_t>::max();
    int64_t end = 0;
    int uses = 0;  // In one run.
    int finished = 0;
    std::vector<std::byte> written;  // Only of integers, and only while they are alive.
  };

  std::span<std::byte> BytesOf(const Temporary& temporary) const;
  Status CheckIndices(const Step& step, int index) const;
  void Finish(const Step& step);

  std::byte* arena_;
  std::map<ValueId, Temporary> temporaries_;
};

// Calls visit(operand) for each operand and result of `step` that lies in the arena.
template <typename AnyStep, typename Visit>
void ForEachTemporary(AnyStep& step, Visit visit) {
  for (auto* operands : {&step.inputs, &step.outputs}) {
    for (auto& operand : *operands) {
      if (operand.value != kAbsent && operand.region.slot == kArena) visit(operand);
    }
  }
}

}  // namespace moe::simulation
