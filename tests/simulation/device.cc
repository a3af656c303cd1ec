#include "tests/simulation/device.h"

#include <algorithm>

namespace moe::simulation {
namespace {

struct SimulatedEvent final : Event {
  // Of its latest Record. One that was never recorded holds nothing up.
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};

void Set(void* target, uint8_t byte, int64_t bytes) {
  std::fill_n(static_cast<uint8_t*>(target), bytes, byte);
}

class SimulatedDevice final : public Device {
 public:
  SimulatedDevice(Simulation& simulation, int rank, Device& cpu)
      : simulation_(simulation), rank_(rank), cpu_(cpu) {}

  const DeviceInfo& info() const override { return cpu_.info(); }
  const KernelTable& kernels() const override { return cpu_.kernels(); }
  StatusOr<int64_t> FreeBytes() override { return cpu_.FreeBytes(); }

  StatusOr<Buffer> Allocate(int64_t bytes, Memory memory) override {
    MOE_ASSIGN_OR_RETURN(Buffer buffer, cpu_.Allocate(bytes, memory));
    Set(buffer.get(), kDirt, bytes);
    return buffer;
  }

  StatusOr<std::unique_ptr<Stream>> CreateStream(Priority /*priority*/) override {
    return std::make_unique<SimulatedStream>(simulation_, rank_);
  }
  StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<SimulatedEvent>();
  }

  Status WithNativeStream(void* /*native*/, const std::function<Status(Stream&)>& queue) override {
    SimulatedStream stream(simulation_, rank_);
    Status status = queue(stream);
    status.Update(stream.Synchronize());
    return status;
  }

  StatusOr<double> Time(Stream& /*stream*/, const std::function<Status()>& /*queue*/) override {
    return Unsupported("a simulation has an order, but no clock");
  }

 private:
  Simulation& simulation_;
  int rank_;
  Device& cpu_;
};

}  // namespace

void SimulatedStream::Push(Simulation::Command command) {
  command.holds = hold_;
  simulation_.Push(queue_, std::move(command));
}

Status SimulatedStream::Launch(const Kernel& kernel, const Call& call) {
  Push({.name = "a launch", .run = [this, &kernel, call] {
          for (const Tensor& output : call.outputs) Set(output.data, kDirt, output.bytes());
          Set(call.workspace, kDirt, kernel.workspace_bytes);
          return kernel.launch(*this, call);
        }});
  return OkStatus();
}

Status SimulatedStream::Copy(void* target, const void* source, int64_t bytes) {
  Push({.name = "a copy", .run = [=] {
          std::copy_n(static_cast<const std::byte*>(source), bytes,
                      static_cast<std::byte*>(target));
          return OkStatus();
        }});
  return OkStatus();
}

Status SimulatedStream::Fill(void* target, uint8_t byte, int64_t bytes) {
  Push({.name = "a fill", .run = [=] {
          Set(target, byte, bytes);
          return OkStatus();
        }});
  return OkStatus();
}

Status SimulatedStream::Record(Event& event) {
  const auto reached = std::make_shared<bool>(false);
  dynamic_cast<SimulatedEvent&>(event).reached = reached;
  Push({.name = "a record", .run = [reached] {
          *reached = true;
          return OkStatus();
        }});
  return OkStatus();
}

Status SimulatedStream::Wait(Event& event) {
  Push({.name = "a wait",
        .ready = [reached = dynamic_cast<SimulatedEvent&>(event).reached] { return *reached; }});
  return OkStatus();
}

std::unique_ptr<Device> CreateDevice(Simulation& simulation, int rank, Device& cpu) {
  return std::make_unique<SimulatedDevice>(simulation, rank, cpu);
}

}  // namespace moe::simulation
