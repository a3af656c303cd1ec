#pragma once

// One rank of a GPU test. Ranks take the machine's GPUs in turn, and share them if there are fewer.

#include <functional>

#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/cuda/runtime.h"
#include "tests/ops/tiles/cases.h"

namespace moe::test {

struct RigOptions {
  cuda::LaneOptions lanes;
  std::optional<Team> team;  // Default: all ranks.
  std::chrono::milliseconds deadline = std::chrono::seconds(10);
  int threads = 256;
  int late_rank = -1;
};

class Rig {
 public:
  // Collective, as are Meet, Place and ExpectResults.
  Rig(cuda::HeapRanks ranks, const RigOptions& options);

  int rank() const { return ranks_.rank; }
  cuda::SymmetricHeap& heap() { return *heap_; }
  const tiles::DeviceContext& context() const { return context_; }
  cudaStream_t stream() const { return stream_.get(); }

  void Meet();
  // Device memory that starts with `bytes`, and has `room` more. It lasts as long as the rig.
  std::byte* Place(const std::vector<std::byte>& bytes, int64_t room = 0);
  // Waits for the stream first.
  std::vector<std::byte> Fetch(const std::byte* memory, int64_t bytes);

  // Without those that need atomics, if the GPUs have none.
  std::vector<Case> Possible(std::vector<Case> cases) const;
  std::vector<Images> ImagesOf(const std::vector<Case>& cases, int seed) const;
  // Queues one launch for each, on memory that holds them one after another.
  void Queue(const std::vector<Images>& images, std::byte* memory);
  void ExpectResults(const std::vector<Case>& cases);

 private:
  cuda::HeapRanks ranks_;
  RigOptions options_;
  std::unique_ptr<cuda::SymmetricHeap> heap_;
  std::vector<std::unique_ptr<cuda::SymmetricBuffer>> buffers_;
  tiles::DeviceContext context_;
  cuda::Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

// All the images before their calls, one after another.
std::vector<std::byte> Joined(const std::vector<Images>& images);
// The first difference from what they must be afterwards, or empty.
std::string Difference(const std::vector<Images>& images, const std::byte* got);

// Runs `body` for each rank on a thread of its own.
void OnThreads(int size, const RigOptions& options, const std::function<void(Rig&)>& body);

}  // namespace moe::test
