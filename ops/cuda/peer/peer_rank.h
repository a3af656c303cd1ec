#pragma once

#include <memory>

#include "ops/device/communicator.h"

namespace moe::cuda {

struct PeerOptions {
  // Ranks that share a GPU take peer memory too, and those that cannot have it are refused.
  bool required = false;
  std::chrono::milliseconds deadline = std::chrono::seconds(60);
  Link link;  // The speeds that it sets replace the usual ones.
};

// `rank`, whose transfers go through peer memory if, when a device is attached, all ranks turn out
// to have a GPU each and to reach each other's memory. Otherwise it is `rank` in all but address.
std::shared_ptr<Communicator> WithPeerMemory(std::shared_ptr<Communicator> rank,
                                             const PeerOptions& options);

}  // namespace moe::cuda
