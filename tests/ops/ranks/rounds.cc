#include "tests/ops/ranks/rounds.h"

#include "tests/support/status.h"

namespace moe::test {
namespace {

constexpr uint8_t kUnwritten = 0xEE;
constexpr uint8_t kSpoiled = 0xDD;

Stream& AttachAndChoose(Communicator& ranks, const std::shared_ptr<Device>& device, Stream& own) {
  Must(ranks.Attach(device));
  return ranks.lent_stream() != nullptr ? *ranks.lent_stream() : own;
}

}  // namespace

Rank::Rank(Communicator& ranks, const std::shared_ptr<Device>& device, bool exact)
    : ranks(ranks),
      device(device),
      exact(exact),
      send(Must(device->Allocate(bytes(), Memory::kDevice))),
      receive(Must(device->Allocate(bytes(), Memory::kDevice))),
      own_stream(Must(device->CreateStream(Priority::kHigh))),
      stream(AttachAndChoose(ranks, device, *own_stream)) {}

Round::Round(Rank& rank, Pattern pattern) : rank_(rank), pattern_(std::move(pattern)) {
  const int size = rank.ranks.size();
  for (const Blocks& part : pattern_.parts) bytes_ += size * part.bytes();
  input_ = Must(rank.device->Allocate(bytes_ + 1, Memory::kDevice));
  output_ = Must(rank.device->Allocate(bytes_ + 1, Memory::kDevice));
  counts_ = Must(rank.device->Allocate(sizeof(int32_t) * 2 * size, Memory::kDevice));
  Load(0);
}

void Round::Load(int seed) {
  seed_ = seed;
  const int self = rank_.ranks.rank();
  const int size = rank_.ranks.size();
  std::vector<std::byte> data(bytes_);
  int64_t start = 0;
  for (const Blocks& part : pattern_.parts) {
    const int64_t bytes = part.bytes();
    for (int peer = 0; peer < size; ++peer) {
      std::byte* block = data.data() + start + peer * bytes;
      for (int64_t at = 0; at < bytes; ++at) block[at] = Datum(self, peer, start + at);
    }
    start += size * bytes;
  }
  std::vector<int32_t> counts(2 * size);
  for (int peer = 0; peer < size; ++peer) {
    counts[peer] = Count(self, peer);
    counts[size + peer] = Count(peer, self);
  }
  Must(rank_.stream.Copy(input_.get(), data.data(), bytes_));
  Must(rank_.stream.Copy(counts_.get(), counts.data(), std::span(counts).size_bytes()));
  Must(rank_.stream.Synchronize());
}

Status Round::Queue() {
  const int size = rank_.ranks.size();
  Transfer transfer = {.op = pattern_.op, .step = pattern_.step};
  int64_t start = 0;
  for (Blocks part : pattern_.parts) {
    part.send = rank_.send.get() + start;
    part.receive = rank_.receive.get() + start;
    transfer.parts[transfer.part_count++] = part;
    start += size * part.bytes();
  }
  if (pattern_.counts != Counts::kNone) {
    transfer.send_counts = reinterpret_cast<const int32_t*>(counts_.get());
    transfer.receive_counts = transfer.send_counts + size;
  }
  Stream& stream = rank_.stream;
  MOE_RETURN_IF_ERROR(stream.Copy(rank_.send.get(), input_.get(), bytes_));
  MOE_RETURN_IF_ERROR(stream.Fill(rank_.receive.get(), kUnwritten, bytes_));
  MOE_RETURN_IF_ERROR(rank_.ranks.Exchange(stream, transfer));
  MOE_RETURN_IF_ERROR(stream.Fill(rank_.send.get(), kSpoiled, bytes_));
  return stream.Copy(output_.get(), rank_.receive.get(), bytes_);
}

void Round::Verify() {
  std::vector<std::byte> data(bytes_);
  Must(rank_.stream.Copy(data.data(), output_.get(), bytes_));
  Must(rank_.stream.Synchronize());
  const int self = rank_.ranks.rank();
  const int size = rank_.ranks.size();
  int64_t start = 0;
  for (const Blocks& part : pattern_.parts) {
    const int64_t bytes = part.bytes();
    for (int peer = 0; peer < size; ++peer) {
      const std::byte* block = data.data() + start + peer * bytes;
      const int64_t used =
          pattern_.counts == Counts::kNone ? bytes : Count(peer, self) * part.row_bytes;
      for (int64_t at = 0; at < (rank_.exact ? bytes : used); ++at) {
        const std::byte expected =
            at < used ? Datum(peer, part.broadcast ? 0 : self, start + at) : std::byte{kUnwritten};
        if (block[at] == expected) continue;
        Must(Corrupt("step ", pattern_.step, ", seed ", seed_, ": byte ", at, " of the ", used,
                     " from rank ", peer, " in the part at ", start, " is ",
                     static_cast<int>(block[at]), ", expected ", static_cast<int>(expected)));
      }
    }
    start += size * bytes;
  }
}

int32_t Round::Count(int from, int to) const {
  if (pattern_.counts == Counts::kNone || pattern_.counts == Counts::kZero) return 0;
  const auto rows = static_cast<int32_t>(pattern_.parts.front().rows);
  if (pattern_.counts == Counts::kOnlyToRankZero) return to == 0 ? rows : 0;
  return (5 * from + 3 * to + seed_) % (rows + 1);
}

// It is never kUnwritten or kSpoiled, and its period is no divisor of any size used.
std::byte Round::Datum(int from, int to, int64_t offset) const {
  return static_cast<std::byte>((offset + 17 * from + 59 * to + 7 * seed_ + pattern_.step) % 211);
}

}  // namespace moe::test
