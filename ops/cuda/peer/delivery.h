#pragma once

// The host's arithmetic of a transfer over peer memory.

#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

// `transfer`, written straight into its receive buffers, which all lie in `landing`.
Delivery Direct(const Signals& signals, const Transfer& transfer, const tiles::Region& landing);

// The rounds in which `transfer` passes through an inbox of `bytes` that a team of `size` shares.
int64_t RoundsThrough(const Transfer& transfer, int size, int64_t bytes);
// One of them.
Delivery Staged(const Signals& signals, const Transfer& transfer, const tiles::Region& inbox,
                int64_t round);

// The multiprocessors that keep a link of that speed full: an even number, up to kSendBlocks.
int MultiprocessorsFor(double bytes_per_second);
// The blocks for Send and Unpack: an even number, within the rank's share of the link's.
int BlocksFor(const Delivery& delivery, const Link& link);

}  // namespace moe::cuda::peer
