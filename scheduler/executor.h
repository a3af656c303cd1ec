#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/device/device.h"
#include "scheduler/plan.h"

namespace moe {

// What a plan leaves open until it runs.
struct Bindings {
  std::span<void* const> values;  // By id: every input, output, parameter and state.
  std::byte* arena = nullptr;
  Sizes sizes;  // Each at most the bucket's.
  // Null, or on the device a count for each Symbol that is at most its size above. A captured run
  // freezes `sizes`, and follows these.
  const int32_t* live_counts = nullptr;
};

// Queues plans. It decides nothing, allocates nothing and waits for nothing.
class Executor {
 public:
  // Makes the collective stream and the events that `plan` needs, if it needs any.
  Status Reserve(Device& device, const Plan& plan);

  // When `compute` has passed what this queues, the whole run is done.
  Status Run(const Plan& plan, const Bindings& bindings, Stream& compute);

 private:
  std::vector<std::unique_ptr<Event>> events_;
  std::unique_ptr<Stream> collective_;
};

}  // namespace moe
