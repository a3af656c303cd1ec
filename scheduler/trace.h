#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/executor.h"

namespace moe {

// Of all ranks together: some 40 MB of JSON, which Perfetto still opens quickly.
inline constexpr int64_t kMaxTraceSlices = int64_t{1} << 18;

// Times each step on its own stream, by the device's clock. One thread uses it at a time, and it
// must outlive the work that it has observed.
class Tracer final : public Observer {
 public:
  // `ranks` may be null. A rank keeps its share of `max_slices`, and only counts the steps after.
  explicit Tracer(std::shared_ptr<Device> device, std::shared_ptr<Communicator> ranks = nullptr,
                  int64_t max_slices = kMaxTraceSlices);

  Status Before(const Step& step, int index, Stream& stream) override;
  Status After(const Step& step, int index, Stream& stream) override;

  // Collective, once the observed work is done. The slices of all ranks on rank 0's clock, in the
  // JSON of Chrome's tracing and Perfetto: a process for each rank, and a thread for each stream.
  StatusOr<std::string> ToJson() const;

 private:
  struct Slice {
    std::string_view name;  // It and the variant have static storage.
    std::string_view variant;
    StreamKind stream;
    int step;
    int chunk;
    double predicted_seconds;
    std::unique_ptr<Timestamp> start;
    std::unique_ptr<Timestamp> end;
  };
  struct Interval {
    double start;
    double seconds;
  };

  // Of each slice, by the host's steady clock.
  StatusOr<std::vector<Interval>> Intervals() const;
  std::string Events(const std::vector<Interval>& intervals, double origin) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<Communicator> ranks_;
  int64_t capacity_;
  int64_t dropped_ = 0;
  Slice open_{};  // Between Before and After.
  std::vector<Slice> slices_;
};

}  // namespace moe
