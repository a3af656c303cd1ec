#pragma once

#include <memory>
#include <string>

#include "ops/ranks/carrier.h"
#include "ops/ranks/peers.h"

namespace moe::cuda {

// moe_group_options in engine/ranks.h describes these.
struct NcclOptions {
  std::string library;
  void* lent_communicator = nullptr;
  void* lent_stream = nullptr;
  bool exact = false;
};

// Collective. Starts NCCL on `device`, a CUDA one, and connects every pair of ranks. `peers` and
// `device` must outlive the result.
StatusOr<std::unique_ptr<Carrier>> OpenNcclCarrier(Peers& peers, Device& device,
                                                   const NcclOptions& options);

}  // namespace moe::cuda
