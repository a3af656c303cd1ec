#pragma once

// The signals of a transfer over peer memory. Each function is for one thread, of a GPU or, in the
// tests, of the host. docs/peer-memory.md has the argument for their order.
//
// A receiver invites each sender, saying where its rows are to go. The sender writes them there in
// one or more waves, and signals each. A signal is the transfer's number, so none is reset.

#include "ops/cuda/stamp.h"
#include "ops/cuda/tiles/signals.h"

namespace moe::cuda::peer {

using tiles::Word;

inline constexpr int kParts = 4;
inline constexpr int kMaxWaves = 32;

// As tiles::FetchAdd, among the threads of one GPU, whose fences cost far less.
MOE_TILES_DEVICE Word FetchAddHere(Word* word, Word value) {
#ifdef __CUDACC__
  asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], %0;" : "+l"(value) : "l"(word) : "memory");
  return value;
#else
  return tiles::FetchAdd(word, value);
#endif
}

// What both ends of a transfer must have alike.
struct Terms {
  Stamp call;
  int64_t landing_bytes;  // Of the symmetric buffer that is written.
  int64_t waves;
  int64_t rows;  // That travel between the two, or -1 for whole blocks.
};

struct Invitation {
  Terms terms;
  int64_t offsets[kParts];  // In the receiver's buffer. They may differ from rank to rank.
};

// What one sender writes to one receiver.
struct alignas(128) Post {
  Word invited;
  Invitation invitation;
  Word arrived[kMaxWaves];
};

// A rank's signals, in zeroed symmetric memory. Peers touch only the posts.
struct Desk {
  Post from[tiles::kMaxRanks];
  Word finished;  // Transfers so far. It lies here, since an argument would freeze in a graph.
  Word finishers[kMaxWaves];
  Word waves_seen;
  Word noted;
  Word dissented;
};

// One rank's posts with its team, by index in the team.
struct Signals {
  MOE_TILES_DEVICE Word Current() const { return tiles::LoadRelaxed(&desk->finished) + 1; }
  MOE_TILES_DEVICE void Finish(Word transfer) const {
    tiles::StoreRelaxed(&desk->finished, transfer);
  }

  // The places that it names must be free.
  MOE_TILES_DEVICE void Invite(int peer, const Invitation& invitation, Word transfer) const {
    out[peer]->invitation = invitation;
    tiles::StoreRelease(&out[peer]->invited, transfer);
  }
  // Null on failure. It may be read until this thread, or one that it meets, calls FinishWave.
  MOE_TILES_DEVICE const Invitation* AwaitInvitation(int peer, Word transfer) const {
    return WaitFor(context, peer, &in[peer]->invited, transfer) ? &in[peer]->invitation : nullptr;
  }

  // Each of `writers` calls it for each wave in turn. True for the last, which must Announce it.
  MOE_TILES_DEVICE bool FinishWave(int wave, int writers) const {
    if (FetchAddHere(&desk->finishers[wave], 1) + 1 != static_cast<Word>(writers)) return false;
    tiles::StoreRelaxed(&desk->finishers[wave], 0);
    return true;
  }
  MOE_TILES_DEVICE void Announce(int peer, int wave, Word transfer) const {
    tiles::StoreRelease(&out[peer]->arrived[wave], transfer);
  }
  // If so, the rows of this wave and of all before it may be read.
  MOE_TILES_DEVICE bool HasArrived(int peer, int wave, Word transfer) const {
    return tiles::LoadAcquire(&in[peer]->arrived[wave]) >= transfer;
  }

  tiles::DeviceContext context;
  Desk* desk = nullptr;
  Post* out[tiles::kMaxRanks] = {};
  const Post* in[tiles::kMaxRanks] = {};
};

}  // namespace moe::cuda::peer
