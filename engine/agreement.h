#pragma once

// What the ranks of a group settle on the host before any of them queues work.

#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/tensor.h"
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

// Something that all ranks must have alike.
struct Term {
  std::string_view name;  // Completes "ranks 0 and 1 disagree in".
  std::string value;
  bool shown = false;  // The value is a few words, which an error can quote.
};

// Collective. OK only if every rank's `status` is, and all have the same `terms`, of which there
// are at most six. A rank that failed gets its own error back, and the others get the first
// rank's that did.
Status Agree(Communicator* ranks, std::string_view what, const Status& status,
             std::initializer_list<Term> terms = {});

// Agree, for a run of a model: all ranks give the same host tensors, and ask for the same results.
Status AgreeOnRun(Communicator* ranks, const Status& status,
                  const std::map<std::string, Tensor, std::less<>>& inputs, bool record_routing,
                  std::string collectives = {});

}  // namespace moe
