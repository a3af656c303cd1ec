#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "ops/base/status.h"
#include "ops/device/kernel.h"
#include "ops/device/platform.h"

namespace moe {

class KernelTable;

// Owned memory, aligned to kBufferAlignment. It must outlive the work queued on it.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// A point in a stream's queue that other streams can wait for.
class Event {
 public:
  virtual ~Event() = default;
};

// The moment at which a stream passed a point, by the device's clock.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  // Both are of one device, and their streams have passed them.
  virtual StatusOr<double> SecondsSince(const Timestamp& other) const = 0;
};

// Captured work that a stream can queue again as a whole.
class Recording {
 public:
  virtual ~Recording() = default;
};

// An ordered queue of work. One host thread uses it at a time. The first failure of queued work
// sticks: later work is dropped, and Synchronize reports it here and on every stream that waited.
class Stream {
 public:
  virtual ~Stream() = default;

  // `kernel` must outlive the launch; `call` need not.
  virtual Status Launch(const Kernel& kernel, const Call& call) = 0;
  // Either side may be host memory, which must stay valid until the stream has passed the copy.
  virtual Status Copy(void* target, const void* source, int64_t bytes) = 0;
  virtual Status Fill(void* target, uint8_t byte, int64_t bytes) = 0;
  // Copies at least the live rows, whose count is read when the stream gets there.
  virtual Status CopyRows(void* target, const void* source, const Rows& rows, int64_t row_bytes) {
    return Copy(target, source, rows.bound * row_bytes);
  }

  virtual Status Record(Event& event) = 0;
  // Holds later work until the event's latest Record so far has been reached.
  virtual Status Wait(Event& event) = 0;
  virtual Status Synchronize() = 0;

  // Sets `timestamp`, which must live until then, when the stream gets here. Not in a capture.
  virtual Status Stamp(Timestamp& /*timestamp*/) { return Unsupported("this device has no clock"); }
  // Name what is queued between the two for the device's profiler, if one is attached.
  virtual void BeginRange(std::string_view /*name*/) {}
  virtual void EndRange() {}

  // Records, without running, what `queue` puts on this stream and on those that fork from it.
  // Only where DeviceInfo::can_capture.
  virtual StatusOr<std::unique_ptr<Recording>> Capture(const std::function<Status()>& /*queue*/) {
    return Unsupported("this device cannot capture work");
  }
  virtual Status Replay(const Recording& /*recording*/) {
    return Unsupported("this device cannot replay work");
  }
};

enum class Priority { kNormal, kHigh };

enum class Memory {
  kDevice,
  kStaging,  // Host memory that a stream copies to and from without holding up the host.
};

// Round figures for the cost model. They depend only on the kind of device, since all ranks must
// come to the same schedule.
struct Speeds {
  double flops_per_second = 1e11;  // In bf16.
  double f32_flops_per_second = 1e11;
  double bytes_per_second = 2e10;
  double launch_seconds = 5e-6;
  int multiprocessors = 0;
};
inline constexpr Speeds kCpuSpeeds;
inline constexpr Speeds kGpuSpeeds = {7e14, 2e13, 3e12, 2.5e-6, 132};  // An H100's.

struct DeviceInfo {
  std::string kind;  // "cpu", "cuda", or one that has been registered.
  std::string name;  // For people.
  int ordinal = 0;
  // Kernels read host memory, so mapped weights are used in place.
  bool shares_host_memory = false;
  // Kernels multiply f32 activations by bf16 weights, so those need no f32 copy.
  bool widens_weights = false;
  // Kernels can write staging memory, which spares a small result its copy.
  bool writes_staging = false;
  bool can_capture = false;
  Speeds speeds = kCpuSpeeds;
  Platform platform;
};

// Thread-safe. It must outlive its buffers, streams, events and kernels.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const KernelTable& kernels() const = 0;

  // What Allocate could still give.
  virtual StatusOr<int64_t> FreeBytes() = 0;
  virtual StatusOr<Buffer> Allocate(int64_t bytes, Memory memory) = 0;

  virtual StatusOr<std::unique_ptr<Stream>> CreateStream(Priority priority) = 0;
  virtual StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  virtual StatusOr<std::unique_ptr<Timestamp>> CreateTimestamp() {
    return Unsupported("this device has no clock");
  }
  // Calls `queue` with the caller's own stream: a cudaStream_t, null being the default stream. The
  // CPU ignores `native` and does the work before it returns.
  virtual Status WithNativeStream(void* native, const std::function<Status(Stream&)>& queue) = 0;

  // Whether the caller's stream `native` is being captured, or this thread is within a Capture.
  virtual bool IsCapturing(void* /*native*/) { return false; }
  // Calls `work` with a stream that waits for no other, and spoils no other thread's capture.
  virtual Status Apart(const std::function<Status(Stream&)>& work) {
    return WithNativeStream(nullptr, work);
  }
  // Memory for `stream` alone, which must outlive it. Taking or freeing it waits for no other.
  virtual StatusOr<Buffer> AllocateFor(Stream& /*stream*/, int64_t bytes) {
    return Allocate(bytes, Memory::kDevice);
  }

  // The seconds that the device spends on what `queue` puts on `stream`. Waits for the stream.
  virtual StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) = 0;
};

}  // namespace moe
