#pragma once

#include <memory>

#include "ops/device/device.h"
#include "tests/simulation/simulation.h"

namespace moe::simulation {

// A stream that only queues. Its work runs when any stream of the simulation is synchronised, and
// every launch finds its results and its workspace dirty.
class SimulatedStream final : public Stream {
 public:
  SimulatedStream(Simulation& simulation, int rank)
      : simulation_(simulation), queue_(simulation.AddQueue(rank)) {}

  // For a stream of a simulated device.
  static SimulatedStream& Of(Stream& stream) { return dynamic_cast<SimulatedStream&>(stream); }

  void Push(Simulation::Command command);
  // While it is set, what is pushed holds on to what follows it.
  void Hold(bool hold) { hold_ = hold; }

  Status Launch(const Kernel& kernel, const Call& call) override;
  Status Copy(void* target, const void* source, int64_t bytes) override;
  Status Fill(void* target, uint8_t byte, int64_t bytes) override;
  Status Record(Event& event) override;
  Status Wait(Event& event) override;
  Status Synchronize() override { return simulation_.Drain(); }

 private:
  Simulation& simulation_;
  int queue_;
  bool hold_ = false;
};

// One rank's device, with the kernels and the memory of `cpu`. It ignores priorities, which must
// never be needed for a right result. `simulation` and `cpu` must outlive it.
std::unique_ptr<Device> CreateDevice(Simulation& simulation, int rank, Device& cpu);

}  // namespace moe::simulation
