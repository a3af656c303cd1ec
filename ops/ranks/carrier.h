#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "ops/device/communicator.h"

namespace moe {

// Moves a process's transfers, for one kind of device. The methods are those of Communicator; the
// caller has checked the transfer, and passes any error on to the peers.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual std::string_view transport() const = 0;
  virtual Link link() const = 0;
  virtual bool can_capture() const = 0;
  virtual Stream* lent_stream() { return nullptr; }

  virtual Status Exchange(Stream& stream, const Transfer& transfer) = 0;
  virtual Status Await(Stream& stream) = 0;
  // Releases queued work that waits for a peer. Any thread may call it, and more than once.
  virtual void Abort() {}
};

// The bytes of `part` that go to `peer`, an index in the team, and that come from it. `counts` is
// in host memory, or null for whole blocks.
inline std::span<const std::byte> BlockFor(const Blocks& part, int peer, const int32_t* counts) {
  return {static_cast<const std::byte*>(part.send) + (part.broadcast ? 0 : peer * part.bytes()),
          static_cast<size_t>((counts != nullptr ? counts[peer] : part.rows) * part.row_bytes)};
}
inline std::span<std::byte> BlockFrom(const Blocks& part, int peer, const int32_t* counts) {
  return {static_cast<std::byte*>(part.receive) + peer * part.bytes(),
          static_cast<size_t>((counts != nullptr ? counts[peer] : part.rows) * part.row_bytes)};
}

}  // namespace moe
