#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>

#include "ops/base/status.h"

namespace moe {

// What one exchange sends to a peer and receives from it. Both ends know the lengths.
struct Messages {
  std::span<const std::byte> send;
  std::span<std::byte> receive;
};

// A process's place in its group.
struct Membership {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
};

// Passes bytes between the processes of a group. moe_host_link in engine/ranks.h is its public
// form, and states the contract in full.
class HostLink {
 public:
  virtual ~HostLink() = default;

  virtual const std::string& name() const = 0;
  // One entry for each rank. With all of them empty, it only looks for news of a failure.
  virtual Status Exchange(std::span<const Messages> messages,
                          std::chrono::milliseconds deadline) = 0;
  virtual void Abort(const std::string& cause) = 0;
};

}  // namespace moe
