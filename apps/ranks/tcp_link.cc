#include <atomic>
#include <optional>

#include "ranks/links.h"
#include "ranks/mesh.h"

namespace moe::launch {
namespace {

// For a note that is on its way, or that explains why a connection has ended.
constexpr std::chrono::milliseconds kTimeForNote{200};

// A Note is all that a line for notes ever carries. One that ends without it is that of a process
// that has died.
class TcpWire final : public Wire {
 public:
  explicit TcpWire(std::vector<Lines> lines)
      : lines_(std::move(lines)), peers_(lines_.size()), sockets_(2 * lines_.size()) {}
  ~TcpWire() override { Tell(nullptr); }

  void Exchange(const moe_messages* messages, Duration deadline) override {
    for (int rank = 0; rank < size(); ++rank) {
      Peer& peer = peers_[rank];
      peer.Begin(messages[rank]);
      if (peer.note) peer.note->Check(rank, peer.current);
    }
    if (!Watch()) {
      if (Poll(sockets_, Clock::now())) Serve();
      return;
    }
    do {
      if (!Poll(sockets_, After(deadline))) {
        FailLate(size(), [&](int rank) { return peers_[rank].busy(); }, deadline);
      }
      Serve();
    } while (Watch());
    for (Peer& peer : peers_) peer.End();
  }

  void Abort(const char* cause) noexcept override {
    Tell(cause);
    // This wakes an exchange on another thread.
    for (const Lines& lines : lines_) {
      if (lines.messages.open()) shutdown(lines.messages.descriptor(), SHUT_RDWR);
    }
  }

 private:
  struct Peer : Traffic {
    std::optional<Note> note;  // What it sent before that may still be on its way.
  };

  int size() const { return static_cast<int>(lines_.size()); }

  // Chooses what to wait for, and is false when no message is left.
  bool Watch() {
    bool busy = false;
    for (int rank = 0; rank < size(); ++rank) {
      const Peer& peer = peers_[rank];
      const int events = (peer.unsent.empty() ? 0 : POLLOUT) | (peer.awaited.empty() ? 0 : POLLIN);
      sockets_[rank] = {peer.busy() ? lines_[rank].messages.descriptor() : -1,
                        static_cast<short>(events)};
      sockets_[size() + rank] = {peer.note ? -1 : lines_[rank].notes.descriptor(), POLLIN};
      busy = busy || peer.busy();
    }
    return busy;
  }

  void Serve() {
    if (told_) Fail("this rank has given up");
    for (int rank = 0; rank < size(); ++rank) {
      if (sockets_[size() + rank].revents != 0) ReadNote(rank).Check(rank, peers_[rank].current);
    }
    for (int rank = 0; rank < size(); ++rank) {
      Peer& peer = peers_[rank];
      const Socket& line = lines_[rank].messages;
      if (sockets_[rank].revents == 0) continue;
      if (line.Send(peer.unsent) && line.Receive(peer.awaited)) continue;
      if (told_) Fail("this rank has given up");
      ReadNote(rank).Check(rank, /*current=*/0);
      Fail("rank ", rank, " has left the group");
    }
  }

  const Note& ReadNote(int rank) {
    if (peers_[rank].note) return *peers_[rank].note;
    Note note;
    if (!lines_[rank].notes.ReceiveAll(std::as_writable_bytes(std::span(&note, 1)),
                                       After(kTimeForNote))) {
      Fail("rank ", rank, " has died, or its connection is lost");
    }
    note.cause.back() = '\0';
    return peers_[rank].note.emplace(note);
  }

  // The line has carried nothing since its hello, so the note fits without waiting.
  void Tell(const char* cause) noexcept {
    if (told_.exchange(true)) return;
    for (int rank = 0; rank < size(); ++rank) {
      const Note note = Note::Of(peers_[rank].finished, cause);
      std::span<const std::byte> bytes = std::as_bytes(std::span(&note, 1));
      if (lines_[rank].notes.open()) lines_[rank].notes.Send(bytes);
    }
  }

  const std::vector<Lines> lines_;
  std::vector<Peer> peers_;
  std::vector<pollfd> sockets_;  // Each rank's line for messages, then each one's for notes.
  std::atomic<bool> told_ = false;
};

}  // namespace

moe_host_link OpenTcpLink(const Place& place, const Rendezvous& rendezvous, Duration deadline) {
  return ToHostLink(std::make_unique<TcpWire>(ConnectMesh(place, rendezvous, deadline)), "tcp",
                    place);
}

}  // namespace moe::launch
