#pragma once

// All that the protocols need of the machine. Under nvcc that is a GPU, with atomics of system
// scope. Under a host compiler it is threads, so that ThreadSanitizer can check the same code.

#include "context.h"

#ifdef __CUDACC__

#define MOE_TILES_DEVICE __device__ __forceinline__
#define MOE_TILES_RARE inline __device__ __noinline__
#define MOE_TILES_UNROLL _Pragma("unroll")

namespace moe::tiles {

MOE_TILES_DEVICE Word LoadRelaxed(const Word* word) {
  Word value;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
MOE_TILES_DEVICE Word LoadAcquire(const Word* word) {
  Word value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
MOE_TILES_DEVICE void StoreRelaxed(Word* word, Word value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}
MOE_TILES_DEVICE void StoreRelease(Word* word, Word value) {
  asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// These three reach a peer's memory only where DeviceContext::atomics. The first returns what was
// there, and both acquires and releases.
MOE_TILES_DEVICE Word FetchAdd(Word* word, Word value) {
  Word old;
  asm volatile("atom.acq_rel.sys.add.u64 %0, [%1], %2;"
               : "=l"(old)
               : "l"(word), "l"(value)
               : "memory");
  return old;
}
// Replaces a 0, and acquires.
MOE_TILES_DEVICE bool Claim(Word* word, Word value) {
  Word old;
  asm volatile("atom.acquire.sys.cas.b64 %0, [%1], 0, %2;"
               : "=l"(old)
               : "l"(word), "l"(value)
               : "memory");
  return old == 0;
}
MOE_TILES_DEVICE void AddRelaxed(float* sum, float value) {
  asm volatile("red.relaxed.sys.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

namespace detail {

MOE_TILES_DEVICE Word Nanoseconds() {
  Word now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
MOE_TILES_DEVICE void Pause() {}
MOE_TILES_DEVICE float FloatOf(uint32_t bits) { return __uint_as_float(bits); }
MOE_TILES_DEVICE uint32_t BitsOf(float value) { return __float_as_uint(value); }

MOE_TILES_DEVICE int BlockIndex() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}
MOE_TILES_DEVICE int ThreadIndex() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
MOE_TILES_DEVICE int BlockThreads() { return blockDim.x * blockDim.y * blockDim.z; }
MOE_TILES_DEVICE void SyncBlock() { __syncthreads(); }
// Also a barrier.
MOE_TILES_DEVICE bool AllInBlock(bool mine) { return __syncthreads_and(mine) != 0; }

}  // namespace detail
}  // namespace moe::tiles

#else

#include <atomic>
#include <bit>
#include <chrono>
#include <thread>

#define MOE_TILES_DEVICE inline
#define MOE_TILES_RARE inline
#define MOE_TILES_UNROLL

namespace moe::tiles {

inline Word LoadRelaxed(const Word* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
inline Word LoadAcquire(const Word* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
inline void StoreRelaxed(Word* word, Word value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}
inline void StoreRelease(Word* word, Word value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
inline Word FetchAdd(Word* word, Word value) {
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}
inline bool Claim(Word* word, Word value) {
  Word free = 0;
  return __atomic_compare_exchange_n(word, &free, value, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}
inline void AddRelaxed(float* sum, float value) {
  std::atomic_ref(*sum).fetch_add(value, std::memory_order_relaxed);
}

namespace detail {

inline Word Nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
inline void Pause() { std::this_thread::yield(); }
inline float FloatOf(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

// A program that runs blocks on host threads defines these.
int BlockIndex();
int ThreadIndex();
int BlockThreads();
void SyncBlock();
bool AllInBlock(bool mine);

}  // namespace detail
}  // namespace moe::tiles

#endif
