#include "tests/simulation/simulate.h"

#include <algorithm>
#include <deque>

#include "tests/simulation/device.h"
#include "tests/simulation/poisoner.h"
#include "tests/simulation/ranks.h"

namespace moe::simulation {
namespace {

struct Rank {
  Rank(const test::Job& job, const Plan& plan, std::unique_ptr<Device> own,
       Communicator& communicator)
      : device(std::move(own)),
        run(job, plan, *device, communicator),
        poisoner(plan, run.arena()) {}

  std::unique_ptr<Device> device;
  test::RankRun run;
  Poisoner poisoner;
};

}  // namespace

bool Outcome::SameBits(const Outcome& other) const {
  const auto same = [](const auto& a, const auto& b) {
    return std::ranges::equal(std::as_bytes(std::span(a.second)),
                              std::as_bytes(std::span(b.second)));
  };
  return std::ranges::equal(outputs, other.outputs, [&](const auto& a, const auto& b) {
    return std::ranges::equal(a, b, same);
  });
}

StatusOr<Outcome> Simulate(const test::Job& job, const std::vector<Plan>& plans, Device& cpu,
                           std::optional<uint64_t> seed) {
  Simulation simulation(job.ranks(), seed);
  const auto communicators = CreateRanks(simulation);
  std::deque<Rank> ranks;
  for (int rank = 0; rank < job.ranks(); ++rank) {
    ranks.emplace_back(job, plans[rank], CreateDevice(simulation, rank, cpu), *communicators[rank]);
  }
  for (Rank& rank : ranks) {
    for (int turn = 0; turn < 2; ++turn) MOE_RETURN_IF_ERROR(rank.run.Queue(&rank.poisoner));
  }
  Outcome outcome;
  for (Rank& rank : ranks) {
    MOE_RETURN_IF_ERROR(rank.run.Await());
    outcome.outputs.push_back(rank.run.Outputs());
  }
  outcome.order = simulation.order();
  return outcome;
}

}  // namespace moe::simulation
