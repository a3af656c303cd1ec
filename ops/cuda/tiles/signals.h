#pragma once

// Waits with a deadline, failure, and epochs. Each function here is for a single thread, and is
// enough to build other protocols on flags in any symmetric memory: write the data, synchronise the
// writers, StoreRelease an epoch in the peer's flag; there WaitFor it, synchronise the readers,
// read.

#include "platform.h"

namespace moe::tiles {
namespace detail {

// How often a waiting thread looks at the alarm and at the host, which is a slow read.
inline constexpr Word kPatienceNanoseconds = 50'000;

// The claim is in device memory, since atomics need not reach the host's.
MOE_TILES_RARE void Report(Watch* watch, Word failure) {
  if (Claim(&watch->reported, 1)) StoreRelaxed(&watch->host->error, failure);
}

MOE_TILES_RARE void Raise(Watch* watch, Cause cause, int peer) {
  const Word failure = Failure{cause, watch->rank, peer}.ToWord();
  if (!Claim(&watch->alarm, failure)) return Report(watch, LoadRelaxed(&watch->alarm));
  Report(watch, failure);
  for (int rank = 0; rank < watch->size; ++rank) StoreRelaxed(&watch->all[rank]->alarm, failure);
}

MOE_TILES_RARE bool GivesUp(Watch* watch, Word waited, int peer) {
  const bool aborted = LoadRelaxed(&watch->host->abort) != 0;
  if (!aborted && waited < watch->deadline_nanoseconds && LoadRelaxed(&watch->alarm) == 0) {
    return false;
  }
  Raise(watch, aborted ? Cause::kAborted : Cause::kDeadline, peer);
  return true;
}

}  // namespace detail

// Fails the heap on all ranks, unless it has failed already. Returns false.
MOE_TILES_DEVICE bool Fail(const DeviceContext& context, Cause cause, int peer = 0) {
  detail::Raise(context.watch, cause, context.first_member + peer * context.stride);
  return false;
}

// False once a failure has reached this rank. From then on it must signal nobody: a peer that is
// merely late would take data that was never complete.
MOE_TILES_DEVICE bool Healthy(const DeviceContext& context) {
  const Word alarm = LoadRelaxed(&context.watch->alarm);
  if (alarm != 0) detail::Report(context.watch, alarm);
  return alarm == 0;
}

// Spins until ready(). False at the deadline, which is laid to `peer`, or if the heap fails.
template <typename Ready>
MOE_TILES_DEVICE bool WaitUntil(const DeviceContext& context, int peer, const Ready& ready) {
  if (ready()) return true;
  const Word start = detail::Nanoseconds();
  Word looked = start;
  while (!ready()) {
    detail::Pause();
    const Word now = detail::Nanoseconds();
    if (now - looked < detail::kPatienceNanoseconds) continue;
    // The timer follows the host's clock, and so may be set back.
    const Word waited = now > start ? now - start : 0;
    if (detail::GivesUp(context.watch, waited, context.first_member + peer * context.stride)) {
      return false;
    }
    looked = now;
  }
  return true;
}

// Waits until `flag`, in this rank's memory, has reached `value`, and acquires it.
MOE_TILES_DEVICE bool WaitFor(const DeviceContext& context, int peer, const Word* flag,
                              Word value) {
  return WaitUntil(context, peer, [&] { return LoadAcquire(flag) >= value; });
}

// Numbers the launches that use it from 1, for protocols in which any block may signal any other.
// It lies in zeroed device memory, so a replayed graph counts on. Those launches must not overlap.
struct LaunchEpoch {
  Word finished;
  Word leavers;

  MOE_TILES_DEVICE Word Current() const { return LoadRelaxed(&finished) + 1; }
  // For one thread of each of the launch's `blocks`, once its block will not call Current again.
  // True for the last, which has then acquired what the others did before they left.
  MOE_TILES_DEVICE bool Leave(int blocks) {
    if (FetchAdd(&leavers, 1) + 1 != static_cast<Word>(blocks)) return false;
    StoreRelaxed(&leavers, 0);
    StoreRelaxed(&finished, Current());
    return true;
  }
};

}  // namespace moe::tiles
