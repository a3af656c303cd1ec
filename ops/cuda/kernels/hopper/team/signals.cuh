#pragma once

// How a warp tells the other warps of its block, and the team, how far it is. Lane i deals with the
// rank at index i. docs/fused-collectives.md has the ordering arguments.

#include "ops/cuda/kernels/hopper/team/product.cuh"

namespace moe::cuda::hopper {

// The last count that a block sends: it will not touch the receiver's memory again.
inline constexpr Word kFinished = 0xFFFFFFFF;

__device__ __forceinline__ void ReleaseInBlock(int* counter, int value) {
  asm volatile("st.release.cta.shared.s32 [%0], %1;" ::"r"(SharedAddress(counter)), "r"(value)
               : "memory");
}

// Waits until at least `tiles` of the block's are in memory, and returns how many are.
__device__ __forceinline__ int AwaitStored(int tiles) {
  const uint32_t address = SharedAddress(&BlockShared().stored[LaneIndex() % kConsumerWarps]);
  while (true) {
    int stored;
    asm volatile("ld.acquire.cta.shared.s32 %0, [%1];" : "=r"(stored) : "r"(address) : "memory");
    stored = __reduce_min_sync(kAllLanes, stored);
    if (stored >= tiles) {
      __syncwarp();
      return stored;
    }
    __nanosleep(64);
  }
}

__device__ __forceinline__ int GroupRank(const TeamProduct& p, int index) {
  return p.team.first_member + index * p.team.stride;
}

__device__ __forceinline__ bool IsPeer(const TeamProduct& p, int index) {
  return index < p.team.size && index != p.team.rank;
}

// A failure ends the block's later waits at once.
__device__ __forceinline__ bool AwaitFlags(const TeamProduct& p, bool waits, const Word* flag,
                                           Word count) {
  TeamShared& shared = BlockShared();
  bool sound = shared.failed == 0;
  if (sound && waits) sound = tiles::WaitFor(p.team, LaneIndex(), flag, shared.epoch + count);
  if (!sound) shared.failed = 1;
  __syncwarp();
  return __all_sync(kAllLanes, sound);
}

// To the block of this number on each peer, after all that the warp has written or acquired.
__device__ __forceinline__ void TellTwins(const TeamProduct& p, Word count) {
  const TeamShared& shared = BlockShared();
  __syncwarp();
  if (!IsPeer(p, LaneIndex()) || shared.failed != 0) return;
  tiles::StoreRelease(&p.flags[LaneIndex()]->of_block[GroupRank(p, p.team.rank)][blockIdx.x],
                      shared.epoch + count);
}

__device__ __forceinline__ bool AwaitTwins(const TeamProduct& p, Word count) {
  const bool waits = IsPeer(p, LaneIndex());
  const Word* flag =
      waits ? &p.flags[p.team.rank]->of_block[GroupRank(p, LaneIndex())][blockIdx.x] : nullptr;
  return AwaitFlags(p, waits, flag, count);
}

// Where rank `index` keeps what rank `sender` has said of this call.
__device__ __forceinline__ Word* TermsOn(const TeamProduct& p, int index, int sender) {
  return &p.flags[index]->terms[(BlockShared().epoch >> 32) % 2][GroupRank(p, sender)];
}
__device__ __forceinline__ Word TermsOf(const TeamProduct& p) {
  return BlockShared().epoch + static_cast<uint32_t>(p.digest + p.live.Live());
}

// By a warp of the first block, before that block signals anything.
__device__ __forceinline__ void StateTerms(const TeamProduct& p) {
  if (IsPeer(p, LaneIndex())) tiles::StoreRelaxed(TermsOn(p, LaneIndex(), p.team.rank), TermsOf(p));
}

// By a warp of the first block, once it has heard from all. Ranks that disagree have no result.
__device__ __forceinline__ void CompareTerms(const TeamProduct& p) {
  if (!IsPeer(p, LaneIndex())) return;
  const Word ours = TermsOf(p);
  const Word theirs = tiles::LoadRelaxed(TermsOn(p, p.team.rank, LaneIndex()));
  if (theirs >> 32 == ours >> 32 && theirs != ours)
    tiles::Fail(p.team, tiles::Cause::kMismatch, LaneIndex());
}

}  // namespace moe::cuda::hopper
