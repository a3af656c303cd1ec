#pragma once

#include <memory>
#include <vector>

#include "engine/model.h"
#include "engine/serving_program.h"
#include "engine/value_block.h"
#include "scheduler/executor.h"

namespace moe {

// The device's side of a context: a plan for each bucket, all in one arena, with the state that
// they share and a stream to run them on.
class StepRunner {
 public:
  struct Bucket {
    bool decode = false;
    Plan plan;
    // The live counts and then the inputs, laid out alike on the host and on the device so that
    // one copy feeds a step. The page table comes last, and only its live part travels.
    ValueBlock inputs;
    std::vector<void*> staged;     // By value id: where the host writes each input.
    std::vector<void*> addresses;  // By value id, on the device.
    std::unique_ptr<Recording> recording;
  };

  // `model` and `program` must outlive the runner. Collective on several ranks.
  static StatusOr<std::unique_ptr<StepRunner>> Create(const Model& model,
                                                      const ServingProgram& program);

  const Bucket& BucketFor(int64_t tokens, bool decode) const;

  // Queues the inputs that the host has staged for `bucket`, and its plan at the `live` sizes. Of
  // what travels, no rank has more than `most`. Nothing may be staged again before Synchronize.
  Status Run(const Bucket& bucket, const Sizes& live, const Sizes& most);
  // A token for each of the last run's outputs, after Synchronize.
  const int32_t* next_tokens() const { return next_tokens_; }
  // Queues a copy of the start of an output or of state.
  Status Fetch(void* host, ValueId value, int64_t bytes);
  // Queues a copy of a page in every layer's cache.
  Status CopyPage(int32_t target, int32_t source);
  Status Synchronize() { return executor_.Await(*stream_); }

  void Observe(Observer* observer) { observer_ = observer; }
  int64_t device_bytes() const { return device_bytes_; }

 private:
  StepRunner(const ServingProgram& program, Communicator* ranks)
      : program_(program), executor_(ranks) {}

  Status PlanAndAllocate(const Model& model);
  Status AddBucket(const Target& target, int64_t tokens, bool decode);
  Status AllocateMemory(const Model& model);
  Status CaptureDecodeBuckets();
  Status RunPlan(const Bucket& bucket, const Sizes& live, const Sizes& bounds);

  const ServingProgram& program_;
  Buffer memory_;
  Buffer shared_arena_;  // With peer memory; otherwise the arena lies in memory_.
  Buffer staging_;       // The inputs, and then the next tokens.
  int32_t* next_tokens_ = nullptr;
  int64_t device_bytes_ = 0;
  std::byte* inputs_ = nullptr;
  std::byte* arena_ = nullptr;
  std::vector<Bucket> buckets_;  // Of each kind, the smallest first.
  Executor executor_;
  Observer* observer_ = nullptr;
  std::unique_ptr<Stream> stream_;  // Last, so that it drains before anything else goes.
};

}  // namespace moe
