#pragma once

// The kernels of a transfer over peer memory. They run in this order, on one stream.

#include "ops/cuda/kernels/launchers.h"
#include "ops/cuda/peer/protocol.h"
#include "ops/device/communicator.h"

namespace moe::cuda::peer {

inline constexpr int kSendBlocks = 16;  // At most. Each takes a multiprocessor.

// In pinned memory, zeroed: what the device tells the host of the first failure.
struct Logbook {
  Word noted;  // Once `call` is set.
  Stamp call;
  Word dissenter;  // 1 + a rank that gave other terms, once the next two are set.
  Terms ours;
  Terms theirs;
};

// Of each block of one part, the `length` bytes from `begin`, as far as they are in use.
struct Window {
  constexpr int64_t BlockAt(int index) const { return index * blocks.rows * blocks.row_bytes; }

  Blocks blocks;
  int64_t begin = 0;
  int64_t length = 0;
  // Those from index p of the team land at offset + p * stride.
  int64_t offset = 0;
  int64_t stride = 0;
};

// Holds rows back to the speed of a link that is only emulated.
struct Pace {
  float nanoseconds_a_byte = 0;
  Word latency_nanoseconds = 0;
};

struct Delivery {
  Signals signals;
  tiles::Region landing;
  Terms terms = {};
  Window windows[kParts];
  int parts = 0;
  const int32_t* send_counts = nullptr;
  const int32_t* receive_counts = nullptr;
  int64_t most_rows = 0;  // That a count may give.
  // With `ids` the windows are whole blocks, and the rows of the first travel in waves.
  Urgency urgency;
  Logbook* logbook = nullptr;
  Pace pace;
  // The rank has its GPU to itself, so Send's blocks go in pairs and may start early.
  bool alone = false;
};

// Invites the peers, and writes to them once they have invited it. It ends when its rows have left.
// Blocks in pairs fit together with a GEMM's, whichever come first.
cudaError_t Send(const Queue& queue, const Delivery& delivery, int blocks);
// One warp, which ends when the peers' rows have arrived or the group has failed.
cudaError_t Receive(const Queue& queue, const Delivery& delivery);
// For rows that have landed elsewhere than in their blocks.
cudaError_t Unpack(const Queue& queue, const Delivery& delivery, int blocks);

}  // namespace moe::cuda::peer
