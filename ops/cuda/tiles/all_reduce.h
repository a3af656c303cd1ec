#pragma once

#include "rounds.h"

namespace moe::tiles {

// All add in f32 and round once. One-shot, two-shot and ring add in the order of the ranks, so all
// three give every rank the same bits. Atomic and spinlock add in the order of arrival, and need
// DeviceContext::atomics.
enum class Algorithm { kAuto, kAtomic, kSpinlock, kOneShot, kTwoShot, kRing };

// What kAuto does for a tile of `bytes`. Two-shot costs a second round, and wins once it saves more
// bytes than a block can send in that time, which grows with the ranks that meet.
MOE_TILES_ANYWHERE Algorithm ChooseAlgorithm(int ranks, int64_t bytes) {
  const int64_t worth_a_round = ranks * (int64_t{10} << 10);
  const int64_t saved = bytes * (ranks - 1) * (ranks - 2) / ranks;
  return saved > worth_a_round ? Algorithm::kTwoShot : Algorithm::kOneShot;
}

namespace detail {

// Everyone sends everything to everyone.
template <typename T>
MOE_TILES_DEVICE bool OneShot(Rounds& rounds, const Run& from, const Run& to) {
  const int slot = rounds.slot_packs();
  for (int64_t first = 0; first < from.packs(); first += slot) {
    const Run mine = from.Part(first, slot);
    const Run result = to.Part(first, slot);
    rounds.SendToAll(mine);
    if (!rounds.Meet()) return false;
    ForEach(mine.packs(),
            [&](int64_t index) { result.Store(index, rounds.Sum<T>(index, mine.Load(index))); });
  }
  return true;
}

// Each rank sums one share, and sends the result to the others.
template <typename T>
MOE_TILES_DEVICE bool TwoShot(const DeviceContext& context, Rounds& rounds, const Run& from,
                              const Run& to) {
  const int64_t step = int64_t{rounds.slot_packs()} * context.size;
  for (int64_t first = 0; first < from.packs(); first += step) {
    const int64_t share = PartsOf(Least(step, from.packs() - first), context.size);
    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      Copy(from.Part(first + peer * share, share), rounds.Outbox(peer, context.rank));
    }
    if (!rounds.Meet()) return false;

    const Run mine = from.Part(first + context.rank * share, share);
    const Run result = to.Part(first + context.rank * share, share);
    ForEach(mine.packs(), [&](int64_t index) {
      const Pack sum = rounds.Sum<T>(index, mine.Load(index));
      rounds.SendToAll(index, sum);
      result.Store(index, sum);
    });
    if (!rounds.Meet()) return false;

    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      Copy(rounds.Inbox(peer), to.Part(first + peer * share, share));
    }
  }
  return true;
}

// Data goes only to the next rank. Each piece starts at rank 0 and gathers its terms, in f32, on
// the way to the last rank; the result goes on round the ring. Pieces follow a round apart.
template <typename T>
MOE_TILES_DEVICE bool Ring(const DeviceContext& context, Rounds& rounds, const Run& from,
                           const Run& to) {
  constexpr int kPartial = 0;
  constexpr int kResult = 1;
  const int piece = rounds.slot_packs() / Sums<T>::kPacks;
  const int64_t pieces = PartsOf(from.packs(), piece);
  const int last = context.size - 1;
  const int next = rounds.Next(1);
  for (int64_t step = 0; step < pieces + 2 * last; ++step) {
    if (step > 0 && !rounds.Meet()) return false;

    if (const int64_t growing = step - context.rank; growing >= 0) {
      const Run mine = from.Part(growing * piece, piece);
      const Run result = to.Part(growing * piece, piece);
      ForEach(mine.packs(), [&](int64_t index) {
        Sums<T> sums = context.rank == 0 ? Sums<T>::None()
                                         : Sums<T>::Read(rounds.Inbox(kPartial) + index, piece);
        sums.Add(mine.Load(index));
        if (context.rank < last) return sums.Write(rounds.Outbox(next, kPartial) + index, piece);
        const Pack sum = sums.Rounded();
        if (last > 0) rounds.Outbox(next, kResult)[index] = sum;
        result.Store(index, sum);
      });
    }
    if (const int64_t whole = step - context.size - context.rank; whole >= 0 && next != 0) {
      const Run result = to.Part(whole * piece, piece);
      ForEach(result.packs(), [&](int64_t index) {
        const Pack sum = rounds.Inbox(kResult)[index];
        if (next < last) rounds.Outbox(next, kResult)[index] = sum;
        result.Store(index, sum);
      });
    }
  }
  return true;
}

template <typename T>
MOE_TILES_DEVICE void AddAtomically(const DeviceContext& context, const Rounds& rounds,
                                    const Run& mine, int pitch) {
  ForEach(mine.packs(), [&](int64_t index) {
    Sums<T> terms = Sums<T>::None();
    terms.Add(mine.Load(index));
    for (int distance = 0; distance < context.size; ++distance) {
      Pack* const sums = rounds.Outbox(rounds.Next(distance), context.size) + index;
      MOE_TILES_UNROLL
      for (int term = 0; term < Sums<T>::kCount; ++term) {
        AddRelaxed(reinterpret_cast<float*>(sums + term / 4 * pitch) + term % 4,
                   terms.values[term]);
      }
    }
  });
}

// A block holds one lock at a time, and waits for nobody while it does.
template <typename T>
MOE_TILES_DEVICE bool AddUnderLocks(const DeviceContext& context, const Rounds& rounds,
                                    const Run& mine, int pitch) {
  for (int distance = 0; distance < context.size; ++distance) {
    const int peer = rounds.Next(distance);
    Word* const lock = &rounds.lane(peer)->lock;
    const bool leads = ThreadIndex() == 0;
    if (!AllInBlock(!leads || WaitUntil(context, peer, [&] { return Claim(lock, 1); }))) {
      return false;
    }
    Pack* const theirs = rounds.Outbox(peer, context.size);
    ForEach(mine.packs(), [&](int64_t index) {
      Sums<T> sums = Sums<T>::Read(theirs + index, pitch);
      sums.Add(mine.Load(index));
      sums.Write(theirs + index, pitch);
    });
    SyncBlock();
    if (leads) StoreRelease(lock, 0);
  }
  return true;
}

// Everyone adds into everyone's slot of sums, which its owner then reads and clears.
template <typename T>
MOE_TILES_DEVICE bool Accumulate(const DeviceContext& context, Rounds& rounds, const Run& from,
                                 const Run& to, bool locked) {
  if (!context.atomics) return Fail(context, Cause::kNoAtomics);
  const int piece = rounds.slot_packs() / Sums<T>::kPacks;
  for (int64_t first = 0; first < from.packs(); first += piece) {
    const Run mine = from.Part(first, piece);
    if (!locked) AddAtomically<T>(context, rounds, mine, piece);
    if (locked && !AddUnderLocks<T>(context, rounds, mine, piece)) return false;
    if (!rounds.Meet()) return false;

    const Run result = to.Part(first, piece);
    Pack* const sums = rounds.Inbox(context.size);
    ForEach(mine.packs(), [&](int64_t index) {
      result.Store(index, Sums<T>::Read(sums + index, piece).Rounded());
      Sums<T>{}.Write(sums + index, piece);
    });
  }
  return true;
}

MOE_TILES_DEVICE Collective CollectiveOf(Algorithm algorithm) {
  static_assert(static_cast<int>(Algorithm::kRing) == static_cast<int>(Collective::kRing));
  return static_cast<Collective>(algorithm);
}

}  // namespace detail

// Sets the tile's place in `out` to the sum of all ranks' tiles. The tile may lie in that very
// place. A constant `algorithm` leaves the others out of the kernel.
template <typename T>
MOE_TILES_DEVICE bool AllReduce(const DeviceContext& context, const Tile<T>& tile,
                                const TensorView<T>& out, Algorithm algorithm = Algorithm::kAuto) {
  if (!tile.Within(out.rows, out.columns)) return Fail(context, Cause::kBadShape);
  const detail::Run from = detail::RunOf(tile.values);
  const detail::Run to = detail::RunOf(out.Window(tile.row, tile.column, tile.shape()));
  if (algorithm == Algorithm::kAuto) algorithm = ChooseAlgorithm(context.size, from.end);

  detail::Rounds rounds(context);
  if (!rounds.Begin(detail::CollectiveOf(algorithm), detail::Digest(tile))) return false;
  bool done = false;
  if (algorithm == Algorithm::kOneShot) {
    done = detail::OneShot<T>(rounds, from, to);
  } else if (algorithm == Algorithm::kTwoShot) {
    done = detail::TwoShot<T>(context, rounds, from, to);
  } else if (algorithm == Algorithm::kRing) {
    done = detail::Ring<T>(context, rounds, from, to);
  } else {
    done = detail::Accumulate<T>(context, rounds, from, to, algorithm == Algorithm::kSpinlock);
  }
  return done && rounds.End();
}

}  // namespace moe::tiles
