#pragma once

#include "rounds.h"

namespace moe::tiles {

// One of `count` equal parts of an exchange, such as {blockIdx.x, gridDim.x}.
struct Share {
  int index = 0;
  int count = 1;
};

// `from` holds send_counts[0] rows for rank 0, then those for rank 1, and so on. `to` gets the rows
// from rank 0, then those from rank 1, and so on, and `receive_counts` their numbers. Only these
// rows travel, and no other row of `to` is written. A call moves one share of every message; share
// 0 also writes `receive_counts`. Inputs and outputs must not overlap.
template <typename From, typename T>
MOE_TILES_DEVICE bool ExchangeRows(const DeviceContext& context, Share share,
                                   const TensorView<From>& from, const int32_t* send_counts,
                                   const TensorView<T>& to, int32_t* receive_counts) {
  static_assert(std::is_same_v<std::remove_const_t<From>, T>);
  if (from.columns != to.columns || share.index < 0 || share.index >= share.count) {
    return Fail(context, Cause::kBadShape);
  }
  const int64_t row_bytes = to.columns * static_cast<int64_t>(sizeof(T));
  detail::Rounds rounds(context);
  if (!rounds.Begin(detail::Collective::kRows,
                    row_bytes ^ int64_t{share.index} << 24 ^ int64_t{share.count} << 32)) {
    return false;
  }

  // Each rank also tells its longest message, so that all agree on the number of rounds.
  int64_t sent = 0;
  int64_t longest = 0;
  for (int peer = 0; peer < context.size; ++peer) {
    sent += send_counts[peer];
    if (send_counts[peer] < 0 || sent > from.rows) return Fail(context, Cause::kBadCounts);
    longest = detail::Most(longest, send_counts[peer]);
  }
  detail::ForEach(context.size, [&](int64_t peer) {
    *rounds.Outbox(static_cast<int>(peer), context.rank) = {
        {static_cast<uint32_t>(send_counts[peer]), static_cast<uint32_t>(longest), 0, 0}};
  });
  if (!rounds.Meet()) return false;

  // The first row of each message.
  int64_t sources[kMaxRanks + 1];
  int64_t targets[kMaxRanks + 1];
  sources[0] = targets[0] = 0;
  for (int peer = 0; peer < context.size; ++peer) {
    const detail::Pack header = *rounds.Inbox(peer);
    sources[peer + 1] = sources[peer] + send_counts[peer];
    targets[peer + 1] = targets[peer] + header.words[0];
    longest = detail::Most(longest, header.words[1]);
    if (share.index == 0 && detail::ThreadIndex() == 0) {
      receive_counts[peer] = static_cast<int32_t>(header.words[0]);
    }
  }
  if (targets[context.size] > to.rows) return Fail(context, Cause::kOverflow);

  const auto share_packs = [&](int64_t rows) {
    return detail::PartsOf(detail::PartsOf(rows * row_bytes, detail::kPackBytes), share.count);
  };
  const int slot = rounds.slot_packs();
  for (int64_t first = 0; first < share_packs(longest); first += slot) {
    const auto piece = [&](const auto& view, const int64_t* starts, int peer) {
      const int64_t rows = starts[peer + 1] - starts[peer];
      const int64_t packs = share_packs(rows);
      return detail::RunOf(view.Window(starts[peer], 0, {rows, view.columns}))
          .Part(share.index * packs, packs)
          .Part(first, slot);
    };
    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      detail::Copy(piece(from, sources, peer), rounds.Outbox(peer, context.rank));
    }
    detail::Copy(piece(from, sources, context.rank), piece(to, targets, context.rank));
    if (!rounds.Meet()) return false;
    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      detail::Copy(rounds.Inbox(peer), piece(to, targets, peer));
    }
  }
  return rounds.End();
}

}  // namespace moe::tiles
