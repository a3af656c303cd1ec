#pragma once

#include <memory>

#include "engine/tools/workbench.h"
#include "graph/layers/feed_forward.h"
#include "scheduler/executor.h"

namespace moe::tools {

struct OverlapTiming {
  bool peer_memory = false;
  double sent_bytes = 0;  // To the other ranks: whole blocks, or the rows of an even routing.
  // In seconds. Compute and transfer are the serial plan's two streams, each run alone.
  double compute = 0;
  double transfer = 0;
  double serial = 0;
  double overlapped = 0;
  double predicted = 0;  // By the cost model, for the overlapped plan.
  int chunks = 1;
  bool keeps_own = false;
  bool resends = false;
  bool follows = false;
  int slices = 1;

  // The share of the shorter of compute and transfer that overlap hides.
  double hidden() const { return (compute + transfer - overlapped) / std::min(compute, transfer); }
};

// One rank's share of an MoE layer on `ranks` ranks, with random weights and tokens. The link is
// emulated: each block really moves, from this rank's send buffer to its own receive buffer, as
// slowly as the link would carry it. So the rank receives what it would have sent, which under even
// routing is what its peers would send it.
class OverlapBench {
 public:
  // `config` describes the whole layer. The target's Overlap applies to the overlapped plan.
  static StatusOr<std::unique_ptr<OverlapBench>> Create(const Target& target, int64_t hidden,
                                                        const MoeConfig& config, int ranks);

  // With `train` a run is forward and then backward. `observer`, if any, sees one more run of the
  // overlapped plan. EmulateLink describes `padded`.
  StatusOr<OverlapTiming> Run(int64_t tokens, double link_bytes_per_second, bool train, bool padded,
                              Observer* observer = nullptr) const;

 private:
  std::unique_ptr<Workbench> storage_;
  Graph graph_;  // Logical.
  int ranks_ = 0;
  int64_t experts_ = 0;
  void* homes_ = nullptr;
  std::vector<void*> addresses_;
};

}  // namespace moe::tools
