#include "engine/tools/lockstep.h"

#include <algorithm>
#include <array>
#include <vector>

namespace moe::tools {
namespace {

constexpr double kGraphSeconds = 5e-3;
constexpr double kMostCallsInGraph = 100;
constexpr int kReplays = 5;

// Also a meeting. On a shared GPU, one keeps a rank from allocating behind a peer's waiting kernel.
StatusOr<double> Slowest(Communicator& ranks, double seconds) {
  std::vector<double> all(ranks.size());
  MOE_RETURN_IF_ERROR(ranks.AllGather("comparing times", std::as_bytes(std::span(&seconds, 1)),
                                      std::as_writable_bytes(std::span(all))));
  return std::ranges::max(all);
}

StatusOr<double> MedianReplay(Device& device, Communicator& ranks, Stream& stream,
                              const Recording& recording) {
  std::array<std::unique_ptr<Timestamp>, kReplays + 1> ends;
  for (auto& end : ends) {
    MOE_ASSIGN_OR_RETURN(end, device.CreateTimestamp());
  }
  MOE_RETURN_IF_ERROR(stream.Synchronize());
  MOE_RETURN_IF_ERROR(Slowest(ranks, 0).status());
  // The first is not timed: it lines the ranks up.
  for (const auto& end : ends) {
    MOE_RETURN_IF_ERROR(stream.Replay(recording));
    MOE_RETURN_IF_ERROR(stream.Stamp(*end));
  }
  MOE_RETURN_IF_ERROR(stream.Synchronize());

  std::array<double, kReplays> seconds = {};
  for (int replay = 0; replay < kReplays; ++replay) {
    MOE_ASSIGN_OR_RETURN(seconds[replay], ends[replay + 1]->SecondsSince(*ends[replay]));
  }
  std::ranges::sort(seconds);
  return Slowest(ranks, seconds[kReplays / 2]);
}

}  // namespace

StatusOr<double> TimeInLockstep(Device& device, Communicator& ranks, Stream& stream,
                                const std::function<Status()>& queue) {
  MOE_ASSIGN_OR_RETURN(double once, Slowest(ranks, 0));
  for (int warming = 0; warming < 2; ++warming) {
    MOE_ASSIGN_OR_RETURN(once, device.Time(stream, queue));
    MOE_ASSIGN_OR_RETURN(once, Slowest(ranks, once));
  }
  const auto calls = static_cast<int>(std::clamp(kGraphSeconds / once, 1.0, kMostCallsInGraph));
  MOE_ASSIGN_OR_RETURN(const auto recording, stream.Capture([&]() -> Status {
    for (int call = 0; call < calls; ++call) MOE_RETURN_IF_ERROR(queue());
    return OkStatus();
  }));
  MOE_ASSIGN_OR_RETURN(const double seconds, MedianReplay(device, ranks, stream, *recording));
  return seconds / calls;
}

}  // namespace moe::tools
