#include "ops/cuda/peer/delivery.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/base/arithmetic.h"
#include "ops/ranks/signature.h"

namespace moe::cuda::peer {
namespace {

static_assert(kParts == CallSignature::kParts);

constexpr int64_t kBytesAPair = 128 << 10;   // Less is not worth two more blocks.
constexpr double kBytesASecondAPair = 7e10;  // As measured.
// Fewer gained nothing on slow links, and a link may be quicker than stated.
constexpr double kLeastPairs = 4;

Delivery Begin(const Signals& signals, const Transfer& transfer, const tiles::Region& landing) {
  Delivery delivery{.signals = signals,
                    .landing = landing,
                    .terms = {.call = std::bit_cast<Stamp>(CallSignature::Of(transfer)),
                              .landing_bytes = landing.bytes,
                              .waves = 1},
                    .parts = transfer.part_count,
                    .send_counts = transfer.send_counts,
                    .receive_counts = transfer.receive_counts,
                    .most_rows = std::numeric_limits<int32_t>::max()};
  for (int part = 0; part < transfer.part_count; ++part) {
    const Blocks& blocks = delivery.windows[part].blocks = transfer.parts[part];
    if (blocks.row_bytes > 0) delivery.most_rows = std::min(delivery.most_rows, blocks.rows);
  }
  return delivery;
}

}  // namespace

Delivery Direct(const Signals& signals, const Transfer& transfer, const tiles::Region& landing) {
  Delivery delivery = Begin(signals, transfer, landing);
  for (Window& window : std::span(delivery.windows).first(delivery.parts)) {
    window.length = window.stride = window.blocks.bytes();
    window.offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(window.blocks.receive) -
                                         reinterpret_cast<uintptr_t>(landing.own));
  }
  if (transfer.urgency.gate != nullptr) {
    delivery.urgency = transfer.urgency;
    delivery.most_rows = transfer.parts[0].rows;
    delivery.terms.waves = std::min(transfer.urgency.experts, kMaxWaves);
  }
  return delivery;
}

int64_t RoundsThrough(const Transfer& transfer, int size, int64_t bytes) {
  int64_t block_bytes = 0;
  for (const Blocks& part : std::span(transfer.parts).first(transfer.part_count))
    block_bytes += part.bytes();
  // Each part's window is rounded up.
  return std::max<int64_t>(1, CeilDiv(block_bytes, bytes / size - kParts * kBufferAlignment));
}

Delivery Staged(const Signals& signals, const Transfer& transfer, const tiles::Region& inbox,
                int64_t round) {
  Delivery delivery = Begin(signals, transfer, inbox);
  const int64_t rounds = RoundsThrough(transfer, signals.context.size, inbox.bytes);
  int64_t offset = 0;
  for (Window& window : std::span(delivery.windows).first(delivery.parts)) {
    window.length = window.stride =
        RoundUp(CeilDiv(window.blocks.bytes(), rounds), kBufferAlignment);
    window.begin = round * window.length;
    window.offset = offset;
    offset += signals.context.size * window.stride;
  }
  return delivery;
}

int MultiprocessorsFor(double bytes_per_second) {
  const double pairs = std::ceil(bytes_per_second / kBytesASecondAPair);
  return 2 * static_cast<int>(std::clamp(pairs, kLeastPairs, kSendBlocks / 2.0));
}

int BlocksFor(const Delivery& delivery, const Link& link) {
  int64_t bytes = 0;
  for (const Window& window : delivery.windows)
    bytes += delivery.signals.context.size * window.length;
  const int64_t most_pairs = std::max(1, link.multiprocessors / 2 / link.sharers);
  return static_cast<int>(2 * std::clamp<int64_t>(CeilDiv(bytes, kBytesAPair), 1, most_pairs));
}

}  // namespace moe::cuda::peer
