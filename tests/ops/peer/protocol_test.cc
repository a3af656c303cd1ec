// The signals of the peer-memory transport, between host threads and around plain memory, so that
// ThreadSanitizer finds any access that they leave unordered.

#include "ops/cuda/peer/protocol.h"

#include <gtest/gtest.h>

#include <array>
#include <thread>
#include <vector>

namespace moe::cuda::peer {
namespace {

constexpr int kRanks = 3;
constexpr int kWriters = 2;
constexpr int kWaves = 3;
constexpr int kPlaces = 2;  // That a rank's invitations name in turn.

struct Rank {
  Desk desk = {};
  tiles::HostWords words;
  tiles::Watch watch;
  Word rows[kPlaces][kRanks][kWaves][kWriters] = {};
  int wrong_rows = 0;
};

class PeerProtocol : public testing::Test {
 protected:
  void Run(int present, int transfers, std::chrono::nanoseconds deadline) {
    for (int rank = 0; rank < kRanks; ++rank) {
      ranks_[rank].watch = {.deadline_nanoseconds = static_cast<Word>(deadline.count()),
                            .host = &ranks_[rank].words,
                            .rank = rank,
                            .size = kRanks};
      for (int peer = 0; peer < kRanks; ++peer) ranks_[rank].watch.all[peer] = &ranks_[peer].watch;
    }
    std::vector<std::jthread> threads;
    threads.reserve(present);
    for (int rank = 0; rank < present; ++rank) {
      threads.emplace_back([=, this] {
        for (int done = 0; done < transfers && Transfer(SignalsOf(rank));) ++done;
      });
    }
  }

  std::array<Rank, kRanks> ranks_;

 private:
  static Word Datum(Word transfer, int from, int to, int wave, int writer) {
    return (((transfer * kRanks + from) * kRanks + to) * kWaves + wave) * kWriters + writer;
  }

  Signals SignalsOf(int rank) {
    Signals signals{.context = {.rank = rank, .size = kRanks, .watch = &ranks_[rank].watch},
                    .desk = &ranks_[rank].desk};
    for (int peer = 0; peer < kRanks; ++peer) {
      signals.out[peer] = &ranks_[peer].desk.from[rank];
      signals.in[peer] = &ranks_[rank].desk.from[peer];
    }
    return signals;
  }

  bool Transfer(const Signals& signals) {
    const int rank = signals.context.rank;
    const Word transfer = signals.Current();
    const auto place = static_cast<int64_t>((transfer / 2 + rank) % kPlaces);
    for (int peer = 0; peer < kRanks; ++peer) signals.Invite(peer, {.offsets = {place}}, transfer);
    std::array<std::jthread, kWriters> writers;
    for (int writer = 0; writer < kWriters; ++writer)
      writers[writer] = std::jthread([&, writer] { Write(signals, writer, transfer); });

    // It reads each wave while later ones are being written, and then uses the place for itself.
    for (int wave = 0; wave < kWaves; ++wave) {
      for (int peer = 0; peer < kRanks; ++peer) {
        const auto arrived = [&] { return signals.HasArrived(peer, wave, transfer); };
        if (!WaitUntil(signals.context, peer, arrived)) return false;
        for (int writer = 0; Word & row : ranks_[rank].rows[place][peer][wave]) {
          if (row != Datum(transfer, peer, rank, wave, writer++)) ++ranks_[rank].wrong_rows;
          row = 0;
        }
      }
    }
    signals.Finish(transfer);
    return true;
  }

  void Write(const Signals& signals, int writer, Word transfer) {
    const int rank = signals.context.rank;
    std::array<int64_t, kRanks> places{};
    for (int peer = 0; peer < kRanks; ++peer) {
      const Invitation* invitation = signals.AwaitInvitation(peer, transfer);
      if (invitation == nullptr) return;
      places[peer] = invitation->offsets[0];
    }
    for (int wave = 0; wave < kWaves; ++wave) {
      for (int peer = 0; peer < kRanks; ++peer) {
        ranks_[peer].rows[places[peer]][rank][wave][writer] =
            Datum(transfer, rank, peer, wave, writer);
      }
      if (!signals.FinishWave(wave, kWriters)) continue;
      for (int peer = 0; peer < kRanks; ++peer) signals.Announce(peer, wave, transfer);
    }
  }
};

TEST_F(PeerProtocol, EachWaveIsWholeWhenAnnouncedAndNothingIsReset) {
  Run(kRanks, /*transfers=*/40, std::chrono::seconds(60));
  for (const Rank& rank : ranks_) {
    EXPECT_EQ(rank.desk.finished, 40);
    EXPECT_EQ(rank.wrong_rows, 0);
    EXPECT_EQ(rank.words.error, 0);
  }
}

TEST_F(PeerProtocol, AnAbsentRankEndsEveryWait) {
  Run(kRanks - 1, /*transfers=*/1, std::chrono::milliseconds(20));
  for (int rank = 0; rank < kRanks - 1; ++rank) {
    EXPECT_EQ(ranks_[rank].desk.finished, 0);
    EXPECT_EQ(tiles::Failure::Of(ranks_[rank].words.error).cause, tiles::Cause::kDeadline);
  }
}

}  // namespace
}  // namespace moe::cuda::peer
