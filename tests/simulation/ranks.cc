#include "tests/simulation/ranks.h"

#include <algorithm>
#include <deque>

#include "tests/simulation/device.h"

namespace moe::simulation {
namespace {

// One rank's side of one exchange.
struct Side {
  Transfer transfer;
  bool started = false;
  int readers = 0;  // That have copied from it.
};

// By rank, and then in the order of that rank's calls.
using Sides = std::vector<std::deque<Side>>;

bool SameCall(const Transfer& a, const Transfer& b) {
  const auto same = [](const Blocks& x, const Blocks& y) {
    return x.rows == y.rows && x.row_bytes == y.row_bytes && x.broadcast == y.broadcast;
  };
  return a.op == b.op && a.step == b.step && a.part_count == b.part_count &&
         std::equal(a.parts.begin(), a.parts.begin() + a.part_count, b.parts.begin(), same);
}

Status Deliver(const Transfer& sent, int sender, const Transfer& received, int receiver) {
  if (!SameCall(sent, received)) {
    return Unavailable("step ", received.step, " (", received.op, ") meets rank ", sender,
                       "'s step ", sent.step, " (", sent.op, ")");
  }
  for (int index = 0; index < sent.part_count; ++index) {
    const Blocks& part = sent.parts[index];
    const int64_t rows = sent.send_counts != nullptr ? sent.send_counts[receiver] : part.rows;
    const int64_t expected =
        received.receive_counts != nullptr ? received.receive_counts[sender] : part.rows;
    MOE_REQUIRE(rows == expected && rows >= 0 && rows <= part.rows, received.op, " expects ",
                expected, " rows of ", part.rows, ", and rank ", sender, " sends ", rows);
    const auto* blocks = static_cast<const std::byte*>(part.send);
    std::copy_n(blocks + (part.broadcast ? 0 : receiver * part.bytes()), rows * part.row_bytes,
                static_cast<std::byte*>(received.parts[index].receive) + sender * part.bytes());
  }
  return OkStatus();
}

class SimulatedRank final : public Communicator {
 public:
  SimulatedRank(Simulation& simulation, std::shared_ptr<Sides> sides, int rank)
      : simulation_(simulation), sides_(std::move(sides)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return simulation_.ranks(); }
  int local_rank() const override { return rank(); }
  int local_size() const override { return size(); }
  std::string_view transport() const override { return "simulation"; }
  Link link() const override { return {.bytes_per_second = 1e9, .latency_seconds = 1e-5}; }
  bool can_capture() const override { return false; }

  Status AllGather(std::string_view what, std::span<const std::byte> /*mine*/,
                   std::span<std::byte> /*all*/) override {
    return Unsupported(what, " waits for the other hosts, and a simulation has only one");
  }
  Status Attach(std::shared_ptr<Device> /*device*/) override { return OkStatus(); }

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    SimulatedStream& queue = SimulatedStream::Of(stream);
    const size_t call = (*sides_)[rank_].size();
    Side& own = (*sides_)[rank_].emplace_back(Side{transfer});

    queue.Push({.name = transfer.op, .run = [this, &own] { return Start(own); }});
    for (int distance = 0; distance < size(); ++distance) {
      const int peer = (rank_ + distance) % size();
      std::deque<Side>& theirs = (*sides_)[peer];
      queue.Push({.name = transfer.op,
                  .ready = [&theirs, call] { return call < theirs.size() && theirs[call].started; },
                  .run =
                      [this, &theirs, &own, call, peer] {
                        ++theirs[call].readers;
                        return Deliver(theirs[call].transfer, peer, own.transfer, rank_);
                      }});
    }
    queue.Push({.name = transfer.op, .ready = [this, &own] { return own.readers == size(); }});
    return OkStatus();
  }

  Status Await(Stream& stream) override { return stream.Synchronize(); }
  void Abort(const Status& cause) override {
    simulation_.Fail(Unavailable("rank ", rank_, " gave up: ", cause.message()));
  }

 private:
  Status Start(Side& own) const {
    for (const Blocks& part : std::span(own.transfer.parts).first(own.transfer.part_count)) {
      std::fill_n(static_cast<uint8_t*>(part.receive), size() * part.bytes(), kDirt);
    }
    own.started = true;
    return OkStatus();
  }

  Simulation& simulation_;
  std::shared_ptr<Sides> sides_;
  int rank_;
};

}  // namespace

std::vector<std::shared_ptr<Communicator>> CreateRanks(Simulation& simulation) {
  const auto sides = std::make_shared<Sides>(simulation.ranks());
  std::vector<std::shared_ptr<Communicator>> ranks(simulation.ranks());
  for (int rank = 0; rank < simulation.ranks(); ++rank) {
    ranks[rank] = std::make_shared<SimulatedRank>(simulation, sides, rank);
  }
  return ranks;
}

}  // namespace moe::simulation
