#pragma once

// What the ranks of a group settle on the host before any of them queues work.

#include <span>
#include <string_view>
#include <vector>

#include "ops/device/communicator.h"

namespace moe {

// Collective. Gives `all` each rank's `mine`. `ranks` may be null, for one rank.
template <typename T>
Status GatherFromRanks(Communicator* ranks, std::string_view what, const T& mine,
                       std::span<T> all) {
  if (ranks != nullptr)
    return ranks->AllGather(what, std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(all));
  all.front() = mine;
  return OkStatus();
}

// Collective. OK only if every rank's `status` is, and all have the same `fingerprint`. A rank that
// failed gets its own error back, and the others get the first rank's that did.
Status Agree(Communicator* ranks, std::string_view what, const Status& status,
             std::string_view fingerprint = {});

}  // namespace moe
