#include "ranks/mesh.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <thread>

namespace moe::launch {
namespace {

constexpr std::chrono::milliseconds kRetry{20};
// Of one attempt, so that an address that swallows calls leaves time for the next.
constexpr std::chrono::seconds kTimeToConnect{3};
constexpr size_t kMaxStrangers = 64;

// The first bytes on every connection.
struct Hello {
  uint64_t job = 0;  // It keeps jobs apart, and is no secret.
  int32_t rank = 0;
  uint16_t port = 0;  // On which that rank listens.
  uint16_t for_notes = 0;
};

// A connection that has not yet said who it is.
struct Caller {
  Socket socket;
  Hello hello;
  size_t received = 0;
};

class MeshBuilder {
 public:
  MeshBuilder(const Place& place, const Rendezvous& rendezvous, Duration deadline)
      : place_(place),
        rendezvous_(rendezvous),
        job_(std::hash<std::string>()("engine 2/" + rendezvous.job + std::to_string(place.size))),
        deadline_(deadline),
        end_(After(deadline)),
        lines_(place.size),
        listeners_(place.size) {}

  std::vector<Lines> Build() && {
    const std::vector<Address> root = Address::Resolve(rendezvous_.host, rendezvous_.port);
    place_.rank == 0 ? Lead(root.front()) : Follow(root);
    return std::move(lines_);
  }

 private:
  void Lead(const Address& address) {
    listener_ = Socket::Listen(address.loopback() ? address : address.Everywhere());
    AcceptHigherRanks();
    for (int peer = 1; peer < place_.size; ++peer) {
      if (!lines_[peer].messages.SendAll(std::as_bytes(std::span(listeners_)), end_)) {
        Fail("rank ", peer, " has gone");
      }
    }
  }

  void Follow(std::span<const Address> root) {
    while (!std::ranges::any_of(root, [&](const Address& address) { return Enrol(address); })) {
      if (Clock::now() >= end_) {
        Fail("rank 0, at ", rendezvous_.host, " port ", rendezvous_.port,
             ", did not gather this job's ranks within ", deadline_.count(), " s");
      }
      std::this_thread::sleep_for(kRetry);
    }
    for (int peer = 1; peer < place_.rank; ++peer) {
      if (!Call(peer, listeners_[peer])) Fail("cannot connect to rank ", peer);
    }
    AcceptHigherRanks();
  }

  // False while rank 0 is not there yet, or an earlier job still has its port.
  bool Enrol(const Address& root) {
    return Call(0, root) &&
           lines_[0].messages.ReceiveAll(std::as_writable_bytes(std::span(listeners_)), end_);
  }

  bool Call(int peer, const Address& address) {
    for (const bool for_notes : {false, true}) {
      Socket& line = for_notes ? lines_[peer].notes : lines_[peer].messages;
      line = Socket::Connect(address, peer == 0 ? std::min(end_, After(kTimeToConnect)) : end_);
      if (!line.open()) return false;
      // A rank listens only on the interface by which it reaches rank 0.
      if (peer == 0 && !for_notes) listener_ = Socket::Listen(line.local_address().WithPort(0));
      const Hello hello = {job_, place_.rank,
                           static_cast<uint16_t>(listener_.local_address().port()), for_notes};
      if (!line.SendAll(std::as_bytes(std::span(&hello, 1)), end_)) return false;
    }
    return true;
  }

  bool Missing(int peer) const {
    return peer > place_.rank && !(lines_[peer].messages.open() && lines_[peer].notes.open());
  }
  bool AnyMissing() const {
    for (int peer = 0; peer < place_.size; ++peer) {
      if (Missing(peer)) return true;
    }
    return false;
  }

  // Callers are heard side by side, so one that says nothing holds nobody up.
  void AcceptHigherRanks() {
    std::deque<Caller> callers;
    while (AnyMissing()) {
      std::vector<pollfd> sockets = {{listener_.descriptor(), POLLIN}};
      for (const Caller& caller : callers) sockets.push_back({caller.socket.descriptor(), POLLIN});
      if (!Poll(sockets, end_) || Clock::now() >= end_) {
        FailLate(place_.size, [&](int peer) { return Missing(peer); }, deadline_);
      }
      if (Socket socket = listener_.Accept(); socket.open()) callers.push_back({std::move(socket)});
      for (Caller& caller : callers) Hear(caller);
      std::erase_if(callers, [](const Caller& caller) { return !caller.socket.open(); });
      if (callers.size() > kMaxStrangers + 2 * lines_.size()) callers.pop_front();
    }
  }

  // Takes or closes the caller's socket once it is known who that is.
  void Hear(Caller& caller) {
    auto rest = std::as_writable_bytes(std::span(&caller.hello, 1)).subspan(caller.received);
    const bool connected = caller.socket.Receive(rest);
    caller.received = sizeof(Hello) - rest.size();
    if (connected && !rest.empty()) return;

    Socket socket = std::move(caller.socket);
    const Hello& hello = caller.hello;
    if (!connected || hello.job != job_ || hello.rank <= place_.rank || hello.rank >= place_.size) {
      return;
    }
    listeners_[hello.rank] = socket.peer_address().WithPort(hello.port);
    Lines& lines = lines_[hello.rank];
    (hello.for_notes != 0 ? lines.notes : lines.messages) = std::move(socket);
  }

  Place place_;
  Rendezvous rendezvous_;
  uint64_t job_;
  Duration deadline_;
  Clock::time_point end_;
  Socket listener_;
  std::vector<Lines> lines_;
  std::vector<Address> listeners_;
};

}  // namespace

std::vector<Lines> ConnectMesh(const Place& place, const Rendezvous& rendezvous,
                               Duration deadline) {
  return MeshBuilder(place, rendezvous, deadline).Build();
}

}  // namespace moe::launch
