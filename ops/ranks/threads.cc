#include "ops/ranks/threads.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "ops/ranks/meeting.h"

namespace moe {
namespace {

constexpr Link kHostMemory = {.bytes_per_second = 1e10, .latency_seconds = 3e-5};
constexpr Link kCopyEngines = {.bytes_per_second = 1.5e11, .latency_seconds = 4e-5};

// What a rank shows its peers. It writes here before a meeting, and they read in or after it.
struct Window {
  std::shared_ptr<Device> device;
  std::unique_ptr<Event> ready;  // Its blocks may be read.
  std::unique_ptr<Event> done;   // It has read its peers' blocks.
  Transfer transfer;
  std::span<const std::byte> mine;
  std::span<std::byte> all;
};

// Counts the ranks that may still queue reads of their peers' buffers.
class Readers {
 public:
  void Add(int count) {
    const std::lock_guard lock(mutex_);
    count_ += count;
    if (count_ == 0) none_.notify_all();
  }
  void AwaitNone() {
    std::unique_lock lock(mutex_);
    none_.wait(lock, [&] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable none_;
  int count_ = 0;
};

// It lives as long as any rank, so a rank's events outlast the waits of its peers.
struct Group {
  Group(int ranks, std::chrono::milliseconds deadline, const Link& link)
      : meeting(ranks, deadline), windows(ranks), given_link(link) {}

  Meeting meeting;
  Readers readers;
  std::vector<Window> windows;
  Link given_link;
};

class ThreadRank final : public Communicator {
 public:
  ThreadRank(std::shared_ptr<Group> group, int rank) : group_(std::move(group)), rank_(rank) {}
  ~ThreadRank() override { group_->meeting.Leave(rank_); }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(group_->windows.size()); }
  int local_rank() const override { return rank(); }
  int local_size() const override { return size(); }
  std::string_view transport() const override { return "threads"; }
  bool can_capture() const override { return false; }
  std::chrono::milliseconds deadline() const override { return group_->meeting.deadline(); }
  Link link() const override {
    const bool on_gpu = attached_ && window().device->info().speeds.multiprocessors > 0;
    return Overridden(on_gpu ? kCopyEngines : kHostMemory, group_->given_link);
  }

  Status AllGather(std::string_view what, std::span<const std::byte> mine,
                   std::span<std::byte> all) override {
    MOE_RETURN_IF_ERROR(CheckAllGather(size(), mine, all));
    window().mine = mine;
    window().all = all;
    return group_->meeting.Attend(rank_, CallSignature::Of(what, std::ssize(mine)), [&] {
      for (const Window& target : group_->windows) {
        auto place = target.all.begin();
        for (const Window& source : group_->windows) {
          place = std::ranges::copy(source.mine, place).out;
        }
      }
    });
  }

  Status Attach(std::shared_ptr<Device> device) override {
    if (attached_) return CheckSameDevice(*window().device, *device);
    const CallSignature call =
        CallSignature::Of(Cat("attaching a ", device->info().kind, " device"), 0);
    if (const Status status = Furnish(std::move(device)); !status.ok()) Abort(status);
    MOE_RETURN_IF_ERROR(group_->meeting.Attend(rank_, call, [] {}));
    attached_ = true;
    return OkStatus();
  }

  // The two meetings keep every Wait behind its Record, and ahead of the event's next Record.
  Status Exchange(Stream& stream, const Transfer& transfer) override {
    MOE_REQUIRE(attached_, transfer.op, " needs a device, and none is attached");
    MOE_RETURN_IF_ERROR(CheckTransfer(transfer));
    MOE_RETURN_IF_ERROR(CheckTeam(transfer, size()));
    const CallSignature call = CallSignature::Of(transfer);
    Meeting& meeting = group_->meeting;

    window().transfer = transfer;
    AbortUnlessOk(stream.Record(*window().ready));
    MOE_RETURN_IF_ERROR(meeting.Attend(rank_, call, [&] { group_->readers.Add(size()); }));

    AbortUnlessOk(Pull(stream, transfer));
    AbortUnlessOk(stream.Record(*window().done));
    group_->readers.Add(-1);

    Status status = meeting.Attend(rank_, call, [] {});
    const Team team = TeamOf(transfer, size());
    for (int distance = 1; distance < team.size && status.ok(); ++distance) {
      const int peer = team.Member(rank_, (team.IndexOf(rank_) + distance) % team.size);
      status = stream.Wait(*group_->windows[peer].done);
    }
    if (!status.ok()) {
      Abort(status);
      AwaitReaders();
    }
    return status;
  }

  Status Await(Stream& stream) override {
    Status status = stream.Synchronize();
    // The failure may be a peer's, which came by an event, so it is not laid to this rank.
    if (!status.ok()) group_->meeting.Fail(Unavailable("a stream failed: ", status.message()));
    status.Update(group_->meeting.failure());
    if (!status.ok() && attached_) AwaitReaders();
    return status;
  }

  Status Poll() override { return group_->meeting.failure(); }

  void Abort(const Status& cause) override {
    group_->meeting.Fail(Unavailable("rank ", rank_, " gave up: ", cause.message()));
  }

 private:
  Window& window() const { return group_->windows[rank_]; }

  void AbortUnlessOk(const Status& status) {
    if (!status.ok()) Abort(status);
  }

  Status Furnish(std::shared_ptr<Device> device) const {
    Window& own = window();
    own.ready.reset();
    own.done.reset();
    own.device = std::move(device);
    MOE_ASSIGN_OR_RETURN(own.ready, own.device->CreateEvent());
    MOE_ASSIGN_OR_RETURN(own.done, own.device->CreateEvent());
    return OkStatus();
  }

  // Each rank starts with itself, so that they do not all read from one peer at once.
  Status Pull(Stream& stream, const Transfer& transfer) const {
    const Team team = TeamOf(transfer, size());
    const int own = team.IndexOf(rank_);
    for (int distance = 0; distance < team.size; ++distance) {
      const int peer = (own + distance) % team.size;
      const Window& source = group_->windows[team.Member(rank_, peer)];
      if (peer != own) MOE_RETURN_IF_ERROR(stream.Wait(*source.ready));
      const int32_t* count =
          transfer.receive_counts != nullptr ? transfer.receive_counts + peer : nullptr;
      for (int index = 0; index < transfer.part_count; ++index) {
        const Blocks& part = transfer.parts[index];
        if (part.bytes() == 0) continue;
        const auto* blocks = static_cast<const std::byte*>(source.transfer.parts[index].send);
        MOE_RETURN_IF_ERROR(
            stream.CopyRows(static_cast<std::byte*>(part.receive) + peer * part.bytes(),
                            blocks + (part.broadcast ? 0 : own * part.bytes()),
                            {.bound = part.rows, .count = count}, part.row_bytes));
      }
    }
    return OkStatus();
  }

  // After the group has failed, waits until no peer reads this rank's buffers. A stream drops the
  // waits that follow a failed one, so each peer gets a fresh stream.
  void AwaitReaders() const {
    group_->readers.AwaitNone();
    for (const Window& peer : group_->windows) {
      if (&peer == &window()) continue;
      const auto stream = window().device->CreateStream(Priority::kNormal);
      if (stream.ok() && (*stream)->Wait(*peer.done).ok()) (*stream)->Synchronize().IgnoreError();
    }
  }

  std::shared_ptr<Group> group_;
  int rank_;
  bool attached_ = false;
};

}  // namespace

StatusOr<std::vector<std::shared_ptr<Communicator>>> CreateThreadRanks(
    int ranks, std::chrono::milliseconds deadline, const Link& link) {
  MOE_REQUIRE(ranks >= 1 && ranks <= kMaxRanks, "ranks is ", ranks, ", expected 1 to ", kMaxRanks);
  MOE_REQUIRE(deadline.count() > 0, "the deadline is ", Seconds(deadline), ", expected more");
  const auto group = std::make_shared<Group>(ranks, deadline, link);
  std::vector<std::shared_ptr<Communicator>> all(ranks);
  for (int rank = 0; rank < ranks; ++rank) all[rank] = std::make_shared<ThreadRank>(group, rank);
  return all;
}

}  // namespace moe
