#pragma once

// Transfers whose every byte can be predicted. They throw on any failure.

#include <memory>
#include <vector>

#include "ops/device/communicator.h"

namespace moe::test {

// One rank, with a stream and a pair of buffers that all its transfers share.
struct Rank {
  static constexpr int64_t kBytesPerPeer = int64_t{3} << 20;

  // Attaches the device. `exact` is for a transport that must leave unused rows alone.
  Rank(Communicator& ranks, const std::shared_ptr<Device>& device, bool exact);

  int64_t bytes() const { return ranks.size() * kBytesPerPeer; }

  Communicator& ranks;
  std::shared_ptr<Device> device;
  bool exact;
  Buffer send;
  Buffer receive;
  std::unique_ptr<Stream> own_stream;
  Stream& stream;
};

enum class Counts { kNone, kUneven, kZero, kOnlyToRankZero };

struct Pattern {
  std::string_view op = "ep_dispatch";
  int step = 0;
  std::vector<Blocks> parts;  // Without their pointers.
  Counts counts = Counts::kNone;
};

class Round {
 public:
  // Loads seed 0.
  Round(Rank& rank, Pattern pattern);

  // Puts the data and counts of `seed` on the device, and waits.
  void Load(int seed);
  // Fills the shared buffers, makes the transfer, spoils what it sent and saves what it received,
  // all without waiting.
  Status Queue();
  // After the stream has passed it.
  void Verify();

 private:
  int32_t Count(int from, int to) const;
  std::byte Datum(int from, int to, int64_t offset) const;

  Rank& rank_;
  Pattern pattern_;
  int seed_ = 0;
  int64_t bytes_ = 0;
  Buffer input_;
  Buffer output_;
  Buffer counts_;
};

}  // namespace moe::test
