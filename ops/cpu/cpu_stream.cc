#include "ops/cpu/cpu_stream.h"

#include <atomic>
#include <chrono>
#include <cstring>
#include <limits>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <variant>
#include <vector>

#include "ops/cpu/counter.h"

namespace moe::cpu {
namespace {

using std::chrono::microseconds;

// A stream's thread polls through the gap between two steps. The host does not poll for long,
// since the kernels that it waits for want its core.
constexpr microseconds kStreamPatience{200};
constexpr microseconds kHostPatience{10};

// Made at load, since it cannot be when it is needed, and never freed, since streams may outlast
// main.
const Status* const kKernelOutOfMemory = new Status(OutOfMemory("a CPU kernel ran out of memory"));

// How far a stream has got. Events share it, so it may outlive the stream.
class Progress {
 public:
  int64_t done() const { return done_.value(); }
  bool failed() const { return first_failure_.load() != kNever; }

  // Only the thread that does the stream's work may call it.
  void Finish(Status status) {
    if (!status.ok() && !failed()) {
      error_ = std::move(status);
      first_failure_ = done();
    }
    done_.Increment();
  }

  // Waits for the first `commands`, and gives the error if one of them failed.
  Status Await(int64_t commands, microseconds patience) {
    done_.AwaitAtLeast(commands, patience);
    return first_failure_.load() < commands ? error_ : OkStatus();
  }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  Counter done_;
  std::atomic<int64_t> first_failure_ = kNever;
  Status error_;  // Written once, before first_failure_.
};

struct LaunchCommand {
  const Kernel* kernel;
  Call call;
  Status Run(Stream& stream) const { return kernel->launch(stream, call); }
};

struct CopyCommand {
  void* target;
  const void* source;
  Rows rows;
  int64_t row_bytes;
  Status Run(Stream& /*stream*/) const {
    if (const int64_t bytes = rows.Live() * row_bytes; bytes > 0)
      std::memmove(target, source, bytes);
    return OkStatus();
  }
};

struct FillCommand {
  void* target;
  uint8_t byte;
  int64_t bytes;
  Status Run(Stream& /*stream*/) const {
    if (bytes > 0) std::memset(target, byte, bytes);
    return OkStatus();
  }
};

struct WaitCommand {
  std::shared_ptr<Progress> progress;  // Null when there is nothing to wait for.
  int64_t commands = 0;
  Status Run(Stream& /*stream*/) const {
    return progress ? progress->Await(commands, kStreamPatience) : OkStatus();
  }
};

struct CpuTimestamp final : Timestamp {
  StatusOr<double> SecondsSince(const Timestamp& other) const override {
    return std::chrono::duration<double>(time - static_cast<const CpuTimestamp&>(other).time)
        .count();
  }
  std::chrono::steady_clock::time_point time;
};

struct StampCommand {
  CpuTimestamp* timestamp;
  Status Run(Stream& /*stream*/) const {
    timestamp->time = std::chrono::steady_clock::now();
    return OkStatus();
  }
};

using Command = std::variant<WaitCommand, LaunchCommand, CopyCommand, FillCommand, StampCommand>;

// An event is only a place in a stream's queue, so recording one queues nothing.
class CpuEvent final : public Event {
 public:
  void Set(WaitCommand place) {
    const std::lock_guard lock(mutex_);
    place_ = std::move(place);
  }
  WaitCommand Get() {
    const std::lock_guard lock(mutex_);
    return place_;
  }

 private:
  std::mutex mutex_;
  WaitCommand place_;
};

class CpuStream : public Stream {
 public:
  Status Launch(const Kernel& kernel, const Call& call) final {
    return Submit(LaunchCommand{&kernel, call});
  }
  Status Copy(void* target, const void* source, int64_t bytes) final {
    return CopyRows(target, source, {1}, bytes);
  }
  Status CopyRows(void* target, const void* source, const Rows& rows, int64_t row_bytes) final {
    return Submit(CopyCommand{target, source, rows, row_bytes});
  }
  Status Fill(void* target, uint8_t byte, int64_t bytes) final {
    return Submit(FillCommand{target, byte, bytes});
  }

  Status Record(Event& event) final {
    auto* ours = dynamic_cast<CpuEvent*>(&event);
    MOE_REQUIRE(ours != nullptr, "a CPU stream cannot record another device's event");
    ours->Set(Place());
    return OkStatus();
  }
  Status Wait(Event& event) final {
    auto* ours = dynamic_cast<CpuEvent*>(&event);
    MOE_REQUIRE(ours != nullptr, "a CPU stream cannot wait for another device's event");
    return Submit(ours->Get());
  }
  Status Stamp(Timestamp& timestamp) final {
    auto* ours = dynamic_cast<CpuTimestamp*>(&timestamp);
    MOE_REQUIRE(ours != nullptr, "a CPU stream cannot set another device's timestamp");
    return Submit(StampCommand{ours});
  }

 protected:
  virtual Status Submit(Command&& command) = 0;
  // The end of the work that has been submitted so far.
  virtual WaitCommand Place() = 0;

  void Execute(const Command& command, Progress& progress) {
    progress.Finish(progress.failed() ? OkStatus() : Attempt(command));
  }

 private:
  // An exception would end the process from a stream's thread.
  Status Attempt(const Command& command) noexcept {
    try {
      return RunOrExplain(command);
    } catch (...) {
      return *kKernelOutOfMemory;
    }
  }

  Status RunOrExplain(const Command& command) {
    try {
      return std::visit([this](const auto& work) { return work.Run(*this); }, command);
    } catch (const std::bad_alloc&) {
      return *kKernelOutOfMemory;
    } catch (const std::exception& error) {
      return Internal("a CPU kernel threw: ", error.what());
    } catch (...) {
      return Internal("a CPU kernel threw an unknown exception");
    }
  }
};

class InlineStream final : public CpuStream {
 public:
  Status Synchronize() override { return progress_.Await(progress_.done(), kHostPatience); }

 private:
  Status Submit(Command&& command) override {
    Execute(command, progress_);
    return OkStatus();
  }
  // The work is done already, so only a failure has to outlive the stream.
  WaitCommand Place() override {
    if (!progress_.failed()) return {};
    const auto failure = std::make_shared<Progress>();
    failure->Finish(Synchronize());
    return {failure, 1};
  }

  Progress progress_;
};

// A ring with one writer, the host, and one reader, the stream's thread.
class QueuedStream final : public CpuStream {
 public:
  QueuedStream() : ring_(kCapacity), thread_(&QueuedStream::Serve, this) {}
  ~QueuedStream() override {
    end_ = submitted_.value();
    submitted_.Increment();
    thread_.join();
  }

  Status Synchronize() override { return progress_->Await(submitted_.value(), kHostPatience); }

 private:
  static constexpr int64_t kCapacity = 512;

  Status Submit(Command&& command) override {
    const int64_t index = submitted_.value();
    if (index - progress_->done() == kCapacity) {
      // Waiting for half of the ring spares a wake-up for every command.
      progress_->Await(index - kCapacity / 2, kHostPatience).IgnoreError();
    }
    ring_[index % kCapacity] = std::move(command);
    submitted_.Increment();
    return OkStatus();
  }
  WaitCommand Place() override { return {progress_, submitted_.value()}; }

  void Serve() {
    for (int64_t index = 0;; ++index) {
      submitted_.AwaitAtLeast(index + 1, kStreamPatience);
      if (index == end_) return;
      Execute(ring_[index % kCapacity], *progress_);
    }
  }

  Counter submitted_;
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::vector<Command> ring_;
  std::atomic<int64_t> end_ = -1;  // The index at which the thread stops.
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<Stream>> CreateQueuedStream() {
  try {
    return std::make_unique<QueuedStream>();
  } catch (const std::system_error& error) {
    return OutOfMemory("cannot start a stream's thread: ", error.what());
  } catch (const std::bad_alloc&) {
    return OutOfMemory("cannot allocate a stream's queue");
  }
}

std::unique_ptr<Stream> CreateInlineStream() { return std::make_unique<InlineStream>(); }

Status WithInlineStream(const std::function<Status(Stream&)>& queue) {
  InlineStream stream;
  MOE_RETURN_IF_ERROR(queue(stream));
  return stream.Synchronize();
}

std::unique_ptr<Event> CreateEvent() { return std::make_unique<CpuEvent>(); }

std::unique_ptr<Timestamp> CreateTimestamp() { return std::make_unique<CpuTimestamp>(); }

}  // namespace moe::cpu
