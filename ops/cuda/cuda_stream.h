#pragma once

#include "ops/cuda/kernels/launchers.h"
#include "ops/cuda/runtime.h"
#include "ops/device/device.h"

namespace moe::cuda {

class CudaEvent : public Event {
 public:
  // On the current device. `flags` are cudaEventCreateWithFlags's.
  static StatusOr<std::unique_ptr<CudaEvent>> Create(unsigned flags);

  explicit CudaEvent(cudaEvent_t event) : event_(event) {}
  cudaEvent_t native() const { return event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaTimestamp : public Timestamp {
 public:
  // `event` was created with timing.
  explicit CudaTimestamp(std::unique_ptr<CudaEvent> event) : event_(std::move(event)) {}
  StatusOr<double> SecondsSince(const Timestamp& other) const override;
  CudaEvent& event() { return *event_; }

 private:
  std::unique_ptr<CudaEvent> event_;
};

class CudaStream : public Stream {
 public:
  // A stream that it owns is drained and destroyed with it.
  CudaStream(const Queue& queue, bool owned) : queue_(queue), owned_(owned) {}
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  // `stream` is one of a CUDA device.
  static const Queue& QueueOf(Stream& stream) { return static_cast<CudaStream&>(stream).queue_; }

  // Whether this thread is within the Capture of any stream.
  static bool ThreadCaptures();

  Status Launch(const Kernel& kernel, const Call& call) override;
  Status Copy(void* target, const void* source, int64_t bytes) override;
  Status Fill(void* target, uint8_t byte, int64_t bytes) override;
  Status Record(Event& event) override;
  Status Wait(Event& event) override;
  Status Synchronize() override;
  Status Stamp(Timestamp& timestamp) override;
  void BeginRange(std::string_view name) override;
  void EndRange() override;
  StatusOr<std::unique_ptr<Recording>> Capture(const std::function<Status()>& queue) override;
  Status Replay(const Recording& recording) override;

 private:
  Queue queue_;
  bool owned_;
};

}  // namespace moe::cuda
