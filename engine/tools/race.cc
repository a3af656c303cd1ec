#include "engine/tools/race.h"

#include <algorithm>

namespace moe::tools {
namespace {

constexpr int kLeastRaceRounds = 7;
constexpr int kMostRaceRounds = 21;
constexpr double kRaceSeconds = 0.02;
// After two rounds, a rival that has always taken this many times the default's best is let go.
constexpr double kHopeless = 1.5;
// The share of the rounds that a winner must have won.
constexpr double kSteadyShare = 0.8;

using Laps = std::vector<double>;

double MedianLap(Laps laps) {
  std::ranges::sort(laps);
  return laps[laps.size() / 2];
}

bool IsHopeless(const Laps& rival, const Laps& standard) {
  return rival.size() >= 2 && !standard.empty() &&
         std::ranges::min(rival) > kHopeless * std::ranges::min(standard);
}

bool WinsClearly(const Laps& rival, const Laps& standard) {
  if (rival.size() < standard.size()) return false;
  int won = 0;
  for (size_t round = 0; round < rival.size(); ++round) won += rival[round] < standard[round];
  return won >= kSteadyShare * rival.size() &&
         MedianLap(rival) < (1 - kLeastSaving) * MedianLap(standard);
}

}  // namespace

StatusOr<RaceResult> Race(Device& device, Stream& stream, std::span<const Kernel> kernels,
                          const Call& call, std::span<std::byte> ballast) {
  // A first launch may load code and touch new pages.
  for (const Kernel& kernel : kernels) MOE_RETURN_IF_ERROR(stream.Launch(kernel, call));

  std::vector<Laps> laps(kernels.size());
  double spent = 0;
  for (int round = 0; round < (spent < kRaceSeconds ? kMostRaceRounds : kLeastRaceRounds);
       ++round) {
    for (size_t turn = 0; turn < kernels.size(); ++turn) {
      const size_t i = (turn + round) % kernels.size();
      if (IsHopeless(laps[i], laps[0])) continue;
      MOE_RETURN_IF_ERROR(stream.Fill(ballast.data(), round, std::ssize(ballast)));
      MOE_ASSIGN_OR_RETURN(const double seconds,
                           device.Time(stream, [&] { return stream.Launch(kernels[i], call); }));
      spent += laps[i].emplace_back(seconds);
    }
  }

  RaceResult result;
  for (size_t i = 0; i < laps.size(); ++i) {
    result.seconds.push_back(MedianLap(laps[i]));
    if (WinsClearly(laps[i], laps[0]) && result.seconds[i] < result.seconds[result.winner]) {
      result.winner = i;
    }
  }
  return result;
}

}  // namespace moe::tools
