#include "tests/simulation/simulation.h"

namespace moe::simulation {
namespace {

// An even choice keeps all streams abreast, and races need one to run far ahead of another. So each
// has a speed, a power of two, and on average the speeds are drawn anew once in this many choices.
constexpr uint64_t kChoicesADraw = 64;
constexpr uint64_t kSpeedBits = 16;

}  // namespace

Simulation::Simulation(int ranks, std::optional<uint64_t> seed) : hosts_(ranks) {
  if (seed) random_.emplace(*seed);
}

int Simulation::AddQueue(int rank) {
  queues_.push_back({rank});
  return static_cast<int>(queues_.size()) - 1;
}

void Simulation::Push(int queue, Command command) {
  Queue& target = queues_[queue];
  target.entries.push_back({std::move(command), hosts_[target.rank].queued++});
}

Status Simulation::Drain() {
  int held = -1;
  while (failure_.ok()) {
    const int next = held >= 0 && Ready(queues_[held]) ? held : Choose();
    if (next < 0) {
      Fail(Deadlock());
      break;
    }
    Queue& queue = queues_[next];
    const Command command = std::move(queue.entries.front().command);
    queue.entries.pop_front();
    ++hosts_[queue.rank].done;
    order_.push_back(next);
    held = command.holds ? next : -1;
    const Status status = command.run ? command.run() : OkStatus();
    if (!status.ok()) Fail(Within(Cat("rank ", queue.rank), status));
  }
  return failure_;
}

bool Simulation::Ready(const Queue& queue) const {
  if (queue.entries.empty()) return false;
  const auto& [command, turn] = queue.entries.front();
  return (random_ || turn == hosts_[queue.rank].done) && (!command.ready || command.ready());
}

int Simulation::Choose() {
  if (random_ && (order_.empty() || (*random_)() % kChoicesADraw == 0)) {
    for (Queue& queue : queues_) queue.speed = uint64_t{1} << (*random_)() % kSpeedBits;
  }
  int chosen = -1;
  uint64_t total = 0;
  for (int index = 0; index < queues_.size(); ++index) {
    const Queue& queue = queues_[index];
    if (!Ready(queue)) continue;
    if (!random_) return index;
    total += queue.speed;
    if ((*random_)() % total < queue.speed) chosen = index;
  }
  return chosen;
}

// With no queue ready, all is well only if all are empty.
Status Simulation::Deadlock() const {
  std::string stuck;
  for (const Queue& queue : queues_) {
    if (queue.entries.empty()) continue;
    stuck += Cat("; rank ", queue.rank, " is at ", queue.entries.front().command.name);
  }
  return stuck.empty() ? OkStatus() : Unavailable("deadlock", stuck);
}

}  // namespace moe::simulation
