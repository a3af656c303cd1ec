#include "scheduler/trace.h"

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <limits>

namespace moe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kClockRounds = 16;

double HostSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The values of all ranks, one rank after another.
template <typename T>
StatusOr<std::vector<T>> Gather(Communicator* ranks, std::vector<T> mine) {
  if (ranks == nullptr) return mine;
  std::vector<T> all(mine.size() * ranks->size());
  MOE_RETURN_IF_ERROR(ranks->AllGather("merging a trace", std::as_bytes(std::span(mine)),
                                       std::as_writable_bytes(std::span(all))));
  return all;
}

// How far this host's clock is ahead of rank 0's. No rank leaves a gather before all have entered
// it, which bounds the answer from both sides. Ranks of one machine find 0 within those bounds.
StatusOr<double> ClockOffset(Communicator* ranks) {
  double least = -kInfinity;
  double most = kInfinity;
  double entered_before = -kInfinity;
  for (int round = 0; round < kClockRounds; ++round) {
    const double entered = HostSeconds();
    MOE_ASSIGN_OR_RETURN(const auto entries, Gather<double>(ranks, {entered}));
    most = std::min(most, HostSeconds() - entries[0]);
    least = std::max(least, entered_before - entries[0]);
    entered_before = entered;
  }
  return least <= 0 && most >= 0 ? 0 : (least + most) / 2;
}

// Sets `anchor`, and gives its time by the host's clock. A stamp falls between the host's times to
// queue it and to see it passed, and each of several stamps narrows those bounds.
StatusOr<double> SetAnchor(Device& device, Timestamp& anchor) {
  MOE_ASSIGN_OR_RETURN(const auto probe, device.CreateTimestamp());
  double least = -kInfinity;
  double most = kInfinity;
  const auto narrow = [&](Stream& stream) {
    MOE_RETURN_IF_ERROR(stream.Stamp(anchor));
    for (int round = 0; round < kClockRounds; ++round) {
      const double queued = HostSeconds();
      MOE_RETURN_IF_ERROR(stream.Stamp(*probe));
      MOE_RETURN_IF_ERROR(stream.Synchronize());
      const double passed = HostSeconds();
      MOE_ASSIGN_OR_RETURN(const double later, probe->SecondsSince(anchor));
      least = std::max(least, queued - later);
      most = std::min(most, passed - later);
    }
    return OkStatus();
  };
  if (device.info().shares_host_memory) {
    MOE_RETURN_IF_ERROR(device.WithNativeStream(nullptr, narrow));  // No thread has to wake.
  } else {
    MOE_ASSIGN_OR_RETURN(const auto stream, device.CreateStream(Priority::kNormal));
    MOE_RETURN_IF_ERROR(narrow(*stream));
  }
  return (least + most) / 2;
}

std::string Label(std::string_view kind, int rank, int lane, std::string_view name) {
  return Cat(R"({"ph":"M","name":")", kind, R"(","pid":)", rank, R"(,"tid":)", lane,
             R"(,"args":{"name":")", name, "\"}}");
}

}  // namespace

Tracer::Tracer(std::shared_ptr<Device> device, std::shared_ptr<Communicator> ranks,
               int64_t max_slices)
    : device_(std::move(device)),
      ranks_(std::move(ranks)),
      capacity_(max_slices / (ranks_ != nullptr ? ranks_->size() : 1)) {}

Status Tracer::Before(const Step& step, int index, Stream& stream) {
  if (std::ssize(slices_) == capacity_) return OkStatus();
  open_ = {step.name, step.variant, step.stream, index, step.chunk, step.predicted_seconds};
  MOE_ASSIGN_OR_RETURN(open_.start, device_->CreateTimestamp());
  MOE_ASSIGN_OR_RETURN(open_.end, device_->CreateTimestamp());
  return stream.Stamp(*open_.start);
}

Status Tracer::After(const Step& /*step*/, int /*index*/, Stream& stream) {
  if (std::ssize(slices_) == capacity_) {
    ++dropped_;
    return OkStatus();
  }
  return stream.Stamp(*slices_.emplace_back(std::move(open_)).end);
}

StatusOr<std::vector<Tracer::Interval>> Tracer::Intervals() const {
  MOE_ASSIGN_OR_RETURN(const auto anchor, device_->CreateTimestamp());
  MOE_ASSIGN_OR_RETURN(double time, SetAnchor(*device_, *anchor));

  // A GPU gives a difference as a float, so each start is measured from its neighbour's.
  std::vector<Interval> intervals(slices_.size());
  const Timestamp* later = anchor.get();
  for (size_t i = slices_.size(); i-- > 0;) {
    const Slice& slice = slices_[i];
    MOE_ASSIGN_OR_RETURN(const double gap, later->SecondsSince(*slice.start));
    MOE_ASSIGN_OR_RETURN(intervals[i].seconds, slice.end->SecondsSince(*slice.start));
    time -= gap;
    intervals[i].start = time;
    later = slice.start.get();
  }
  return intervals;
}

// Names are identifiers of ours, and need no escaping.
std::string Tracer::Events(const std::vector<Interval>& intervals, double origin) const {
  const int rank = ranks_ != nullptr ? ranks_->rank() : 0;
  const std::string cut = dropped_ > 0 ? Cat(" (", dropped_, " later steps left out)") : "";
  std::string text = Label("process_name", rank, 0, Cat("rank ", rank, cut));
  // Perfetto takes thread 0 for the idle thread, and wants no id in two processes.
  const auto lane = [&](StreamKind stream) {
    return 1 + rank * kStreamCount + static_cast<int>(stream);
  };
  for (const StreamKind stream : {StreamKind::kCompute, StreamKind::kCollective}) {
    text += ",\n" + Label("thread_name", rank, lane(stream), NameOf(stream));
  }
  for (size_t i = 0; i < slices_.size(); ++i) {
    const Slice& slice = slices_[i];
    text += Cat(std::fixed, std::setprecision(3), ",\n", R"({"ph":"X","name":")", slice.name,
                R"(","cat":")", NameOf(slice.stream), R"(","pid":)", rank, R"(,"tid":)",
                lane(slice.stream), R"(,"ts":)", 1e6 * (intervals[i].start - origin), R"(,"dur":)",
                1e6 * intervals[i].seconds, R"(,"args":{"step":)", slice.step, R"(,"chunk":)",
                slice.chunk, R"(,"variant":")", slice.variant, R"(","predicted_us":)",
                1e6 * slice.predicted_seconds, "}}");
  }
  return text;
}

StatusOr<std::string> Tracer::ToJson() const {
  Communicator* ranks = ranks_.get();
  MOE_ASSIGN_OR_RETURN(std::vector<Interval> intervals, Intervals());
  MOE_ASSIGN_OR_RETURN(const double offset, ClockOffset(ranks));
  double first = kInfinity;
  for (Interval& interval : intervals) {
    interval.start -= offset;
    first = std::min(first, interval.start);
  }
  MOE_ASSIGN_OR_RETURN(const auto firsts, Gather<double>(ranks, {first}));
  const std::string events = Events(intervals, std::ranges::min(firsts));

  MOE_ASSIGN_OR_RETURN(const auto lengths, Gather<size_t>(ranks, {events.size()}));
  const size_t longest = std::ranges::max(lengths);
  std::vector<char> padded(events.begin(), events.end());
  padded.resize(longest);
  MOE_ASSIGN_OR_RETURN(const auto all, Gather(ranks, std::move(padded)));
  std::string json = R"({"traceEvents":[)";
  for (size_t rank = 0; rank < lengths.size(); ++rank) {
    json.append(rank == 0 ? "\n" : ",\n").append(&all[rank * longest], lengths[rank]);
  }
  return json + "\n]}\n";
}

}  // namespace moe
