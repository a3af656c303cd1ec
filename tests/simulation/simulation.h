#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include "ops/base/status.h"

namespace moe::simulation {

// As floats a NaN, and as integers -1.
inline constexpr uint8_t kDirt = 0xFF;

// The queues of all streams of all ranks, and the choice of which goes next. One thread does
// everything, so a run is a function of its seed.
class Simulation {
 public:
  struct Command {
    std::string_view name;        // For the report of a deadlock. Has static storage.
    std::function<bool()> ready;  // Null is always.
    std::function<Status()> run;  // Null does nothing.
    // No other stream comes between it and the next of its own, if that is ready.
    bool holds = false;
  };

  // Without a seed, each rank does one thing at a time in the order in which its host queued them.
  Simulation(int ranks, std::optional<uint64_t> seed);

  int ranks() const { return static_cast<int>(hosts_.size()); }
  int AddQueue(int rank);
  void Push(int queue, Command command);

  // Runs all that is queued. The first failure sticks, and a deadlock is one.
  Status Drain();
  void Fail(const Status& cause) { failure_.Update(cause); }

  // The queue of each command that has run.
  const std::vector<int>& order() const { return order_; }

 private:
  struct Entry {
    Command command;
    int64_t turn;  // Among the commands of its rank.
  };
  struct Queue {
    int rank;
    std::deque<Entry> entries;
    uint64_t speed = 1;
  };
  struct Host {
    int64_t queued = 0;
    int64_t done = 0;
  };

  bool Ready(const Queue& queue) const;
  // -1 when no queue is ready.
  int Choose();
  Status Deadlock() const;

  std::optional<std::mt19937_64> random_;
  std::vector<Host> hosts_;
  std::deque<Queue> queues_;
  std::vector<int> order_;
  Status failure_;
};

}  // namespace moe::simulation
