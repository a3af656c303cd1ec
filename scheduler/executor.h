#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/device/communicator.h"
#include "scheduler/plan.h"

namespace moe {

// What a plan leaves open until it runs.
struct Bindings {
  std::span<void* const> values;  // By id: every input, output, parameter and state.
  std::byte* arena = nullptr;
  Sizes sizes;  // Each at most the bucket's. On several ranks, from Plan::Bounds.
  // Null, or on the device a count for each Symbol that is at most its size above. A captured run
  // freezes `sizes`, and follows these. On several ranks, from Plan::LiveCounts.
  const int32_t* live_counts = nullptr;
};

// Is told of each launch and collective, just before and just after it is queued.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual Status Before(const Step& step, int index, Stream& stream) = 0;
  virtual Status After(const Step& step, int index, Stream& stream) = 0;
};

enum class Part { kWhole, kForward, kBackward };

// Queues plans. It decides nothing, allocates nothing and waits for nothing.
class Executor {
 public:
  // `communicator` may be null on one rank, and must outlive the executor.
  explicit Executor(Communicator* communicator = nullptr) : communicator_(communicator) {}

  // Makes the collective stream and the events that `plan` needs, if it needs any.
  Status Reserve(Device& device, const Plan& plan);

  // When `compute` has passed what this queues, the whole run is done.
  Status Run(const Plan& plan, const Bindings& bindings, Stream& compute,
             Observer* observer = nullptr, Part part = Part::kWhole);
  // Waits for `compute`, under the communicator's deadline.
  Status Await(Stream& compute);

  // Null until a plan has needed it.
  Stream* collective_stream() const { return collective_; }

 private:
  Communicator* communicator_;
  std::vector<std::unique_ptr<Event>> events_;
  std::unique_ptr<Stream> own_collective_;
  Stream* collective_ = nullptr;
};

}  // namespace moe
