#pragma once

// Stands before operator new, malloc and its kin, and mmap, on every thread of the process.

#include <cstdint>

namespace moe::test {

// Since WatchHeap. Bytes are those of heap blocks and of mappings.
struct HeapCounts {
  int64_t allocations;
  int64_t allocated_bytes;
  int64_t live_blocks;  // Less those that were freed, so it can be negative.
  int64_t live_bytes;
  int64_t mapped_bytes;
  int64_t peak_bytes;
};

// Starts to count from zero. While nothing watches, an allocation costs hardly more than usual.
void WatchHeap();
HeapCounts StopWatchingHeap();

// Lets `first` allocations pass, and refuses the next `count`.
void RefuseAllocations(int64_t first, int64_t count);
// Returns how many were asked for since.
int64_t StopRefusingAllocations();

}  // namespace moe::test
