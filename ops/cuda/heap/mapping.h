#pragma once

#include <memory>
#include <vector>

#include "ops/cuda/heap/neighbours.h"

namespace moe::cuda {

// One allocation on every rank, as this rank addresses them.
class Mapping {
 public:
  // Collective, with this rank's GPU current. `rider` lives as long as this rank's allocation.
  static StatusOr<std::shared_ptr<Mapping>> Create(const HeapRanks& ranks,
                                                   const Neighbours& neighbours, int64_t bytes,
                                                   std::shared_ptr<void> rider = nullptr);

  std::byte* On(int rank) const { return all_[rank].get(); }
  std::byte* data() const { return On(rank_); }
  int64_t bytes() const { return bytes_; }
  tiles::Region RegionOf(const Team& team) const;

  // Lets go of the peers' allocations, which should precede their being freed.
  void ForgetPeers();

 private:
  int rank_ = 0;
  int64_t bytes_ = 0;
  // Within a process an allocation is shared, and so outlives the kernels of all who can reach it.
  std::vector<std::shared_ptr<std::byte>> all_;
};

}  // namespace moe::cuda
