#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "ops/ranks/carrier.h"
#include "ops/ranks/peers.h"

namespace moe {

// Collective. The peers and the device outlive the result.
using CarrierFactory = std::function<StatusOr<std::unique_ptr<Carrier>>(Peers&, Device&)>;

struct ProcessOptions {
  std::chrono::milliseconds deadline = std::chrono::seconds(60);
  Link link;  // The speeds that it sets replace the carrier's.
  // For a device with memory of its own. Without it, such a device is refused.
  CarrierFactory open_gpu_carrier;
};

Status CheckMembership(const Membership& self);

// A rank that is a process of its own. It does not wait for the others.
StatusOr<std::shared_ptr<Communicator>> CreateProcessRank(std::unique_ptr<HostLink> link,
                                                          const Membership& self,
                                                          ProcessOptions options);

}  // namespace moe
