#include "tests/faults/heap.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "tests/faults/next.h"

namespace moe::test {
namespace {

using Count = std::atomic<int64_t>;

constinit std::atomic<bool> watching = false;
constinit Count allocations, allocated_bytes, live_blocks, live_bytes, mapped_bytes, peak_bytes;

constinit std::atomic<bool> refusing = false;
constinit Count asked, first_refused, refused_count;
constinit thread_local bool spared = false;

bool RefusesAllocation() {
  if (!refusing || spared) return false;
  const int64_t place = asked++ - first_refused;
  if (place < 0 || place >= refused_count) return false;
  errno = ENOMEM;
  return true;
}

void CountBytesTaken(int64_t bytes) {
  ++allocations;
  allocated_bytes += bytes;
  const int64_t live = live_bytes += bytes;
  for (int64_t peak = peak_bytes; live > peak && !peak_bytes.compare_exchange_weak(peak, live);) {
  }
}

void* CountBlockTaken(void* block) {
  if (!watching || block == nullptr) return block;
  ++live_blocks;
  CountBytesTaken(malloc_usable_size(block));
  return block;
}

void CountBlockFreed(void* block) {
  if (!watching || block == nullptr) return;
  --live_blocks;
  live_bytes -= malloc_usable_size(block);
}

}  // namespace

void WatchHeap() {
  allocations = allocated_bytes = live_blocks = live_bytes = mapped_bytes = peak_bytes = 0;
  watching = true;
}

HeapCounts StopWatchingHeap() {
  watching = false;
  return {allocations, allocated_bytes, live_blocks, live_bytes, mapped_bytes, peak_bytes};
}

void RefuseAllocations(int64_t first, int64_t count) {
  asked = 0;
  first_refused = first;
  refused_count = count;
  refusing = true;
}

int64_t StopRefusingAllocations() {
  refusing = false;
  return asked;
}

extern "C" {

MOE_INTERPOSED void* malloc(size_t bytes) noexcept {
  // A look-up frees the error of the last one, so that of free cannot wait for its first call.
  MOE_NEXT(free);
  return RefusesAllocation() ? nullptr : CountBlockTaken(MOE_NEXT(malloc)(bytes));
}

MOE_INTERPOSED void* calloc(size_t count, size_t each) noexcept {
  return RefusesAllocation() ? nullptr : CountBlockTaken(MOE_NEXT(calloc)(count, each));
}

MOE_INTERPOSED void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return RefusesAllocation() ? nullptr : CountBlockTaken(MOE_NEXT(aligned_alloc)(alignment, bytes));
}

MOE_INTERPOSED void* realloc(void* block, size_t bytes) noexcept {
  if (RefusesAllocation()) return nullptr;
  CountBlockFreed(block);
  return CountBlockTaken(MOE_NEXT(realloc)(block, bytes));
}

MOE_INTERPOSED void free(void* block) noexcept {
  CountBlockFreed(block);
  MOE_NEXT(free)(block);
}

MOE_INTERPOSED void* mmap(void* start, size_t bytes, int protection, int flags, int fd,
                          off_t offset) noexcept {
  if (RefusesAllocation()) return MAP_FAILED;
  void* mapping = MOE_NEXT(mmap)(start, bytes, protection, flags, fd, offset);
  // A fixed mapping lies within one that has been counted.
  if (watching && mapping != MAP_FAILED && (flags & MAP_FIXED) == 0) {
    mapped_bytes += bytes;
    CountBytesTaken(bytes);
  }
  return mapping;
}

MOE_INTERPOSED int munmap(void* start, size_t bytes) noexcept {
  if (watching) {
    mapped_bytes -= bytes;
    live_bytes -= bytes;
  }
  return MOE_NEXT(munmap)(start, bytes);
}

// A sanitizer calls this as each thread starts, and ends the process if it fails.
MOE_INTERPOSED int pthread_getattr_np(pthread_t thread, pthread_attr_t* attributes) noexcept {
  spared = true;
  const int error = MOE_NEXT(pthread_getattr_np)(thread, attributes);
  spared = false;
  return error;
}

}  // extern "C"
}  // namespace moe::test

// The standard library's own go to malloc too, but a sanitizer's do not.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes > 0 ? bytes : 1);
}
void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new[](size_t bytes, const std::nothrow_t& tag) noexcept {
  return operator new(bytes, tag);
}
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete[](void* block, size_t /*bytes*/) noexcept { std::free(block); }
