#include <array>
#include <atomic>

#include "ranks/links.h"
#include "ranks/mesh.h"

namespace moe::launch {
namespace {

// For a note that is on its way, or that explains why a connection has ended.
constexpr std::chrono::milliseconds kTimeForNote{200};

// The one thing that a rank ever says on its line for notes: why it gave up, or nothing when it
// leaves in good order. A line that ends without a note is that of a process that has died.
using Note = std::array<char, kCauseBytes>;

class TcpWire final : public Wire {
 public:
  explicit TcpWire(std::vector<Lines> lines)
      : lines_(std::move(lines)), peers_(lines_.size()), sockets_(2 * lines_.size()) {}
  ~TcpWire() override { Tell({}); }

  void Exchange(const moe_messages* messages, Duration deadline) override {
    for (int rank = 0; rank < size(); ++rank) {
      const moe_messages& with = messages[rank];
      peers_[rank].unsent = {static_cast<const std::byte*>(with.send), with.send_bytes};
      peers_[rank].awaited = {static_cast<std::byte*>(with.receive), with.receive_bytes};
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
  }

  void Abort(const char* cause) noexcept override {
    Note note = {};
    std::snprintf(note.data(), note.size(), "%s", *cause != '\0' ? cause : "no cause was given");
    Tell(note);
    // This wakes an exchange on another thread.
    for (const Lines& lines : lines_) {
      if (lines.messages.open()) shutdown(lines.messages.descriptor(), SHUT_RDWR);
    }
  }

 private:
  struct Peer {
    bool busy() const { return !unsent.empty() || !awaited.empty(); }

    std::span<const std::byte> unsent;
    std::span<std::byte> awaited;
    bool left = false;  // In good order. What it sent before may still be on its way.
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
      sockets_[size() + rank] = {peer.left ? -1 : lines_[rank].notes.descriptor(), POLLIN};
      busy = busy || peer.busy();
    }
    return busy;
  }

  void Serve() {
    if (told_) Fail("this rank has given up");
    for (int rank = 0; rank < size(); ++rank) {
      if (sockets_[size() + rank].revents != 0) ReadNote(rank);
    }
    for (int rank = 0; rank < size(); ++rank) {
      Peer& peer = peers_[rank];
      const Socket& line = lines_[rank].messages;
      if (sockets_[rank].revents == 0) continue;
      if (line.Send(peer.unsent) && line.Receive(peer.awaited)) continue;
      if (told_) Fail("this rank has given up");
      if (!peer.left) ReadNote(rank);
      Fail("rank ", rank, " has left the group");
    }
  }

  // Returns only for a rank that has left in good order.
  void ReadNote(int rank) {
    Note note = {};
    if (!lines_[rank].notes.ReceiveAll(std::as_writable_bytes(std::span(note)),
                                       After(kTimeForNote))) {
      Fail("rank ", rank, " has died, or its connection is lost");
    }
    note.back() = '\0';
    if (note.front() != '\0') Fail("rank ", rank, " gave up: ", note.data());
    peers_[rank].left = true;
  }

  // The line has carried nothing since its hello, so the note fits without waiting.
  void Tell(const Note& note) noexcept {
    if (told_.exchange(true)) return;
    for (const Lines& lines : lines_) {
      std::span<const std::byte> bytes = std::as_bytes(std::span(note));
      if (lines.notes.open()) lines.notes.Send(bytes);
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
