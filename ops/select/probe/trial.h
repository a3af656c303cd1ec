#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "ops/device/device.h"
#include "ops/select/probe/case.h"
#include "ops/select/selector.h"

namespace moe::probe {

// How a launch relates to the problem that its kernel was prepared for.
enum class Fit {
  kExact,   // Both have the case's sizes.
  kShrunk,  // The problem is much larger. On host memory, parameters are barely aligned.
  kPadded,  // Both are a bucket larger than the case, and the live counts are on the device.
};
std::string_view NameOf(Fit fit);

// A case laid out in memory. Every buffer lies between guard bands, and all that the case does not
// define is dirt: NaN as a float, and a wild index as an integer.
class Trial {
 public:
  // Throws if `op` refuses `test`. Both must outlive the trial.
  Trial(const OpDef& op, const Case& test, Precision precision, Fit fit);

  const Problem& problem() const { return problem_; }
  // Some symbol has size 0, which only a live count can say.
  bool idle() const;

  // Leaves a workspace as it is found past its first `bytes`.
  void DirtyAtMost(int64_t bytes) { most_dirt_ = bytes; }

  struct Result {
    std::string_view name;
    DType dtype;
  };
  std::vector<Result> results() const;

  // Launches `choice` `launches` times on the same buffers. Fails if the launches differ in a bit,
  // or if one of them wrote where it must not.
  StatusOr<Results> Run(Device& device, Stream& stream, const Choice& choice, int launches) const;

 private:
  struct Slot {
    std::string_view name;
    bool output = false;
    int index = 0;  // Among the inputs or the outputs.
    bool written = false;
    Symbol symbol = Symbol::kNone;
    Tensor tensor;  // As launched, but without its addresses.
    Dims live;
    std::vector<std::byte> image;  // Guard band, data, guard band.

    int64_t live_bytes() const { return live.Count() * SizeOf(tensor.dtype); }
  };
  class Placement;

  void AddSlot(Slot slot, const TensorType& type, const Operand& contents);

  const Case& case_;
  Fit fit_;
  int64_t most_dirt_ = std::numeric_limits<int64_t>::max();
  Sizes live_, launched_, prepared_;
  Problem problem_;
  std::vector<Slot> slots_;  // Outputs, updated inputs, other inputs.
};

}  // namespace moe::probe
