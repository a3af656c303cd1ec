#pragma once

// The one protocol beneath all collectives. In a round a block writes into its peers' slots, meets
// them, and reads its own slots. Rounds alternate between two sets of slots, and that is enough:
// whoever writes for round r + 2 has met everyone in round r + 1, and so they have read round r.

#include "packs.h"
#include "signals.h"

namespace moe::tiles::detail {

enum class Collective {
  kBarrier,
  kAtomic,
  kSpinlock,
  kOneShot,
  kTwoShot,
  kRing,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kRows,
};

// The barrier with which every call starts.
MOE_TILES_DEVICE bool Enter(const DeviceContext& context) {
  if (BlockIndex() >= context.blocks) return Fail(context, Cause::kTooManyBlocks);
  return AllInBlock(ThreadIndex() != 0 || Healthy(context));
}

// The rounds of one call. Each thread of the block has a copy.
class Rounds {
 public:
  MOE_TILES_DEVICE explicit Rounds(const DeviceContext& context) : context_(context) {}

  // All ranks must give the same `call`, and the same `detail`: a digest of its sizes.
  MOE_TILES_DEVICE bool Begin(Collective call, int64_t detail) {
    tag_ = (static_cast<Word>(detail) * 0x9e3779b97f4a7c15 >> (68 - kTagBits)) << 4 |
           static_cast<Word>(call);
    if (BlockIndex() < context_.blocks) done_ = lane(context_.rank)->rounds;
    return Enter(context_);
  }

  MOE_TILES_DEVICE int slot_packs() const { return context_.slot_bytes / kPackBytes; }
  MOE_TILES_DEVICE Lane* lane(int peer) const { return context_.LaneOn(peer, BlockIndex()); }
  // To be written before the next meeting, and to be read after the last. Slot `size` holds sums,
  // and is all zeros between uses.
  MOE_TILES_DEVICE Pack* Outbox(int peer, int slot) const { return Slot(peer, done_ + 1, slot); }
  MOE_TILES_DEVICE Pack* Inbox(int slot) const { return Slot(context_.rank, done_, slot); }

  MOE_TILES_DEVICE bool Meet() {
    ++done_;
    const Word mine = done_ << kTagBits | tag_;
    SyncBlock();
    for (int peer = ThreadIndex(); peer < context_.size; peer += BlockThreads()) {
      if (peer != context_.rank) StoreRelease(&lane(peer)->arrived[done_ % 2][context_.rank], mine);
    }
    bool met = true;
    for (int peer = ThreadIndex(); met && peer < context_.size; peer += BlockThreads()) {
      if (peer == context_.rank) continue;
      const Word* flag = &lane(context_.rank)->arrived[done_ % 2][peer];
      Word theirs = 0;
      met = WaitUntil(context_, peer, [&] {
        theirs = LoadAcquire(flag);
        return theirs >> kTagBits >= done_;
      });
      if (met && theirs != mine) met = Fail(context_, Cause::kMismatch, peer);
    }
    return AllInBlock(met);
  }

  MOE_TILES_DEVICE bool End() const {
    if (ThreadIndex() == 0) lane(context_.rank)->rounds = done_;
    SyncBlock();
    return true;
  }

  // Pack `index` of every rank's slot, added in the order of the ranks. `own` stands for this
  // one's.
  template <typename T>
  MOE_TILES_DEVICE Pack Sum(int64_t index, const Pack& own) const {
    constexpr int kInFlight = 4;
    const Pack* const inbox = Inbox(0) + index;
    Sums<T> sums = Sums<T>::None();
    for (int first = 0; first < context_.size; first += kInFlight) {
      Pack terms[kInFlight];
      MOE_TILES_UNROLL
      for (int step = 0; step < kInFlight; ++step) {
        const int peer = first + step;
        terms[step] = own;
        if (peer < context_.size && peer != context_.rank) terms[step] = inbox[peer * slot_packs()];
      }
      MOE_TILES_UNROLL
      for (int step = 0; step < kInFlight; ++step) {
        if (first + step < context_.size) sums.Add(terms[step]);
      }
    }
    return sums.Rounded();
  }

  // The rank that is `distance` further on. Ranks that count so do not all turn to one peer at
  // once.
  MOE_TILES_DEVICE int Next(int distance) const {
    const int peer = context_.rank + distance;
    return peer < context_.size ? peer : peer - context_.size;
  }

  MOE_TILES_DEVICE void SendToAll(int64_t index, const Pack& pack) const {
    for (int distance = 1; distance < context_.size; ++distance) {
      Outbox(Next(distance), context_.rank)[index] = pack;
    }
  }
  MOE_TILES_DEVICE void SendToAll(const Run& run) const {
    Move(
        run.packs(), [&](int64_t index) { return run.Load(index); },
        [&](int64_t index, const Pack& pack) { SendToAll(index, pack); });
  }

 private:
  // A flag holds its round above a tag of the call.
  static constexpr int kTagBits = 16;

  MOE_TILES_DEVICE Pack* Slot(int peer, Word round, int slot) const {
    const int set = static_cast<int>(round % 2) * (context_.size + 1);
    return reinterpret_cast<Pack*>(lane(peer) + 1) + (set + slot) * slot_packs();
  }

  const DeviceContext& context_;
  Word done_ = 0;
  Word tag_ = 0;
};

template <typename T>
MOE_TILES_DEVICE int64_t Digest(const Tile<T>& tile) {
  const Word place = static_cast<Word>(tile.row) * 1'000'003 + tile.column;
  const Word shape = static_cast<Word>(tile.values.rows) * 1'000'033 + tile.values.columns;
  return static_cast<int64_t>((place * 1'000'037 + shape) * 5 + sizeof(T));
}

}  // namespace moe::tiles::detail
