#include "ranks/mpi_module.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <mutex>
#include <new>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ranks/wire.h"

namespace moe::launch {
namespace {

enum Tag { kMessageTag, kNoteTag };

// Messages go a piece at a time through buffers of our own. MPI cannot withdraw a call that is
// under way, so after a failure it may still use them, but never the caller's memory.
constexpr size_t kPieceBytes = size_t{1} << 20;
// After a failure, for the others to hear of it. mpirun ends them once one process has exited.
constexpr Duration kTimeToSpreadNews{1};

void Check(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  Fail("MPI failed: ", text.data());
}

bool Finished(MPI_Request& request) {
  int finished = 0;
  Check(MPI_Test(&request, &finished, MPI_STATUS_IGNORE));
  return finished != 0;
}

// Gives the core away, since ranks may outnumber cores: briefly at first, then for longer.
void Pause(Clock::duration idle) {
  if (idle < std::chrono::milliseconds(1)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

// One direction between two ranks.
struct Lane {
  bool busy() const { return request != MPI_REQUEST_NULL; }

  std::vector<std::byte> piece;
  MPI_Request request = MPI_REQUEST_NULL;
};

struct Peer : Traffic {
  bool waiting() const { return busy() || out.busy(); }

  Lane out;
  Lane in;
  Note ours;
  MPI_Request telling = MPI_REQUEST_NULL;
  std::optional<Note> theirs;
};

class MpiWire final : public Wire {
 public:
  MpiWire(const Place& place, MPI_Comm comm, bool owns_mpi, Duration deadline)
      : rank_(place.rank),
        comm_(comm),
        owns_mpi_(owns_mpi),
        deadline_(deadline),
        peers_(place.size) {}

  // MPI_Finalize waits for every rank with no deadline, so it is called only when all have said
  // that they are leaving in good order.
  ~MpiWire() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) return;
    if (TakeLeave()) {
      MPI_Comm_free(&comm_);
      if (owns_mpi_) MPI_Finalize();
    } else {
      // Never freed, since MPI may yet use their buffers.
      [[maybe_unused]] const auto* kept = new (std::nothrow) std::vector<Peer>(std::move(peers_));
    }
  }

  void Exchange(const moe_messages* messages, Duration deadline) override {
    Begin(messages);
    for (Clock::time_point last_progress = Clock::now();;) {
      {
        const std::lock_guard lock(mutex_);
        if (told_) Fail("this rank has given up");
        for (int rank = 0; rank < size(); ++rank) {
          if (Advance(rank)) last_progress = Clock::now();
        }
        ReadNotes();
        CheckNotes();
        if (std::ranges::none_of(peers_, &Peer::waiting)) return End();
      }
      const Clock::duration idle = Clock::now() - last_progress;
      if (idle > deadline)
        FailLate(size(), [&](int rank) { return peers_[rank].waiting(); }, deadline);
      Pause(idle);
    }
  }

  void Abort(const char* cause) noexcept override {
    const std::lock_guard lock(mutex_);
    Tell(cause);
  }

 private:
  int size() const { return static_cast<int>(peers_.size()); }

  void Begin(const moe_messages* messages) {
    const std::lock_guard lock(mutex_);
    for (int rank = 0; rank < size(); ++rank) peers_[rank].Begin(messages[rank]);
  }

  void End() {
    for (Peer& peer : peers_) peer.End();
  }

  // True when a piece has gone to that rank or come from it.
  bool Advance(int rank) {
    Peer& peer = peers_[rank];
    Lane& in = peer.in;
    Lane& out = peer.out;
    const bool received = in.busy() && Finished(in.request);
    const bool sent = out.busy() && Finished(out.request);
    if (received) {
      std::ranges::copy(in.piece, peer.awaited.begin());
      peer.awaited = peer.awaited.subspan(in.piece.size());
    }
    if (!in.busy() && !peer.awaited.empty()) {
      in.piece.resize(std::min(peer.awaited.size(), kPieceBytes));
      Check(MPI_Irecv(in.piece.data(), in.piece.size(), MPI_BYTE, rank, kMessageTag, comm_,
                      &in.request));
    }
    if (!out.busy() && !peer.unsent.empty()) {
      const auto piece = peer.unsent.first(std::min(peer.unsent.size(), kPieceBytes));
      out.piece.assign(piece.begin(), piece.end());
      peer.unsent = peer.unsent.subspan(piece.size());
      Check(MPI_Isend(out.piece.data(), piece.size(), MPI_BYTE, rank, kMessageTag, comm_,
                      &out.request));
    }
    return received || sent;
  }

  void ReadNotes() {
    for (;;) {
      int found = 0;
      MPI_Status status;
      Check(MPI_Iprobe(MPI_ANY_SOURCE, kNoteTag, comm_, &found, &status));
      if (found == 0) return;
      // A note is small enough to have come whole, so this does not wait.
      Note& note = peers_[status.MPI_SOURCE].theirs.emplace();
      Check(MPI_Recv(&note, sizeof note, MPI_BYTE, status.MPI_SOURCE, kNoteTag, comm_,
                     MPI_STATUS_IGNORE));
    }
  }

  void CheckNotes() const {
    for (int rank = 0; rank < size(); ++rank) {
      const Peer& peer = peers_[rank];
      if (peer.theirs) peer.theirs->Check(rank, peer.current);
    }
  }

  void Tell(const char* cause) noexcept {
    if (std::exchange(told_, true)) return;
    for (int rank = 0; rank < size(); ++rank) {
      if (rank == rank_) continue;
      Peer& peer = peers_[rank];
      peer.ours = Note::Of(peer.finished, cause);
      MPI_Isend(&peer.ours, sizeof(Note), MPI_BYTE, rank, kNoteTag, comm_, &peer.telling);
    }
  }

  // Trades last notes with all peers. True when all have come, and none tells of a failure.
  bool TakeLeave() noexcept {
    bool failed = told_;
    Tell(nullptr);
    try {
      for (const Clock::time_point start = Clock::now();; Pause(Clock::now() - start)) {
        ReadNotes();
        bool waiting = false;
        for (int rank = 0; rank < size(); ++rank) {
          Peer& peer = peers_[rank];
          if (rank == rank_) continue;
          waiting = !Finished(peer.telling) || !peer.theirs || waiting;
          failed = failed || (peer.theirs && peer.theirs->gave_up());
        }
        if (!waiting) return !failed;
        if (Clock::now() - start > (failed ? kTimeToSpreadNews : deadline_)) return false;
      }
    } catch (const std::exception&) {
      return false;
    }
  }

  int rank_;
  MPI_Comm comm_;
  bool owns_mpi_;
  Duration deadline_;

  std::mutex mutex_;  // One thread at a time is inside MPI.
  std::vector<Peer> peers_;
  bool told_ = false;
};

// True if it was not running yet.
bool StartMpi(const Place& place) {
  int running = 0;
  int finalized = 0;
  int threads = MPI_THREAD_SINGLE;
  MPI_Initialized(&running);
  MPI_Finalized(&finalized);
  if (finalized != 0) Fail("MPI has been finalized, and cannot start again");
  Check(running != 0 ? MPI_Query_thread(&threads)
                     : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads));
  if (threads < MPI_THREAD_SERIALIZED) {
    Fail("MPI was started for one thread, and transfers need MPI_THREAD_SERIALIZED or more");
  }
  int rank = 0;
  int size = 0;
  Check(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
  Check(MPI_Comm_size(MPI_COMM_WORLD, &size));
  if (rank != place.rank || size != place.size) {
    Fail("MPI says that this is rank ", rank, " of ", size, " and the launcher rank ", place.rank,
         " of ", place.size, "; use the launcher of the MPI that this program was built with");
  }
  return running == 0;
}

// A communicator of our own keeps our messages, and our way with errors, from the host's.
MPI_Comm CopyWorld(Duration deadline) {
  static MPI_Comm comm;  // MPI may write it after the deadline.
  MPI_Request request = MPI_REQUEST_NULL;
  Check(MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request));
  for (const Clock::time_point start = Clock::now(); !Finished(request);) {
    const Clock::duration idle = Clock::now() - start;
    if (idle > deadline) Fail("not all ranks joined within ", deadline.count(), " s");
    Pause(idle);
  }
  Check(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
  return comm;
}

}  // namespace
}  // namespace moe::launch

int engine_mpi_open(const moe::launch::Place* place, double seconds, moe_host_link* link,
                    char* error, size_t error_bytes) {
  namespace launch = moe::launch;
  try {
    const launch::Duration deadline(seconds);
    const bool owns_mpi = launch::StartMpi(*place);
    MPI_Comm comm = launch::CopyWorld(deadline);
    *link = launch::ToHostLink(std::make_unique<launch::MpiWire>(*place, comm, owns_mpi, deadline),
                               "mpi", *place);
    return 0;
  } catch (const std::exception& failure) {
    std::snprintf(error, error_bytes, "%s", failure.what());
    return 1;
  }
}
