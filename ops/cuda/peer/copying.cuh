#pragma once

// How the warps of a transfer's few blocks move bytes.

#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

inline constexpr int kLoads = 8;  // That a thread has in flight.
inline constexpr int kPieceBytes = kWarp * kLoads * sizeof(uint4);

template <typename T>
__device__ __forceinline__ void CopyAs(std::byte* target, const std::byte* source, int bytes) {
  const int count = bytes / sizeof(T);
#pragma unroll 1
  for (int first = LaneIndex(); first < count; first += kLoads * kWarp) {
    const T* from = reinterpret_cast<const T*>(source) + first;
    T held[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i * kWarp < count) held[i] = __ldcs(from + i * kWarp);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i * kWarp < count) reinterpret_cast<T*>(target)[first + i * kWarp] = held[i];
    }
  }
  if (const int tail = count * sizeof(T) + LaneIndex(); tail < bytes) target[tail] = source[tail];
}

// A whole warp calls it.
__device__ __forceinline__ void Copy(std::byte* target, const std::byte* source, int bytes) {
  const auto both = reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source);
  if (both % sizeof(uint4) == 0) return CopyAs<uint4>(target, source, bytes);
  if (both % sizeof(int) == 0) return CopyAs<int>(target, source, bytes);
  CopyAs<char>(target, source, bytes);
}

// Calls visit(part, peer, at, bytes) for this warp's share of the pieces in use, from `first_part`
// on. A block's first `takers` warps share them. `rows` has each peer's count, or is null. Each
// warp takes the peers in turn, so that all links are busy at once.
template <typename Visit>
__device__ __forceinline__ void ForEachPiece(const Delivery& d, int first_part, int takers,
                                             const int32_t* rows, Visit visit) {
  const int size = d.signals.context.size;
  const int warps = gridDim.x * takers;
  const int warp = WarpIndex() * gridDim.x + blockIdx.x;
  for (int part = first_part; part < d.parts; ++part) {
    const Window& window = d.windows[part];
    bool more = true;
    for (int64_t round = 0; more; round += warps * kPieceBytes) {
      more = false;
      for (int turn = 0; turn < size; ++turn) {
        const int peer = (WarpIndex() + blockIdx.x + turn) % size;
        const int64_t used = (rows ? rows[peer] : window.blocks.rows) * window.blocks.row_bytes;
        const int piece = (warp + peer * (warps / size + 1) + part * (warps / kParts)) % warps;
        const int64_t at = round + piece * kPieceBytes;
        const int64_t left = min(used - window.begin, window.length) - at;
        if (left > 0) visit(part, peer, at, static_cast<int>(min(left, int64_t{kPieceBytes})));
        more |= left > warps * kPieceBytes;
      }
    }
  }
}

// A block's equal share of an emulated link. It lies in shared memory.
struct Throttle {
  // Once the handshake is over.
  __device__ void Start(const Pace& pace) {
    start = tiles::detail::Nanoseconds() + pace.latency_nanoseconds;
    carried = 0;
  }
  // A whole warp waits here until the link would have carried `bytes` more.
  __device__ void Admit(const Pace& pace, int bytes) {
    if (pace.nanoseconds_a_byte == 0) return;
    if (LaneIndex() == 0) {
      const float all = static_cast<float>(atomicAdd(&carried, bytes) + bytes) * gridDim.x;
      const Word due = start + static_cast<Word>(all * pace.nanoseconds_a_byte);
      while (tiles::detail::Nanoseconds() < due) __nanosleep(200);
    }
    __syncwarp();
  }

  Word start;
  unsigned long long carried;
};

}  // namespace moe::cuda::peer
