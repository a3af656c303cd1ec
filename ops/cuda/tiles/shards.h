#pragma once

// Collectives on a matrix that is cut along one axis into equal shards, one for each rank. `out`
// must not overlap the tile, except where a function allows it.

#include "rounds.h"

namespace moe::tiles {
namespace detail {

class Shards {
 public:
  MOE_TILES_DEVICE Shards(Axis axis, TileShape shape) : rows_(axis == Axis::kRows), shape_(shape) {}
  template <typename T>
  static MOE_TILES_DEVICE Shards Of(const TensorView<T>& whole, Axis axis, int ranks) {
    return {axis, axis == Axis::kRows ? TileShape{whole.rows / ranks, whole.columns}
                                      : TileShape{whole.rows, whole.columns / ranks}};
  }

  MOE_TILES_DEVICE TileShape shape() const { return shape_; }
  MOE_TILES_DEVICE TileShape Whole(int ranks) const {
    return {shape_.rows * (rows_ ? ranks : 1), shape_.columns * (rows_ ? 1 : ranks)};
  }
  template <typename T>
  MOE_TILES_DEVICE bool Fill(const TensorView<T>& whole, int ranks) const {
    return Whole(ranks).rows == whole.rows && Whole(ranks).columns == whole.columns;
  }

  // What a tile of the whole has in `shard`, as a tile of that shard. It may be empty.
  template <typename T>
  MOE_TILES_DEVICE Tile<T> Cut(const Tile<T>& tile, int shard) const {
    const int64_t extent = rows_ ? shape_.rows : shape_.columns;
    const int64_t start = (rows_ ? tile.row : tile.column) - shard * extent;
    const int64_t begin = Most(start, 0);
    const int64_t length =
        Least(start + (rows_ ? tile.values.rows : tile.values.columns), extent) - begin;
    if (length <= 0) return {};
    if (rows_) {
      return {begin, tile.column,
              tile.values.Window(begin - start, 0, {length, tile.values.columns})};
    }
    return {tile.row, begin, tile.values.Window(0, begin - start, {tile.values.rows, length})};
  }

  // Where a tile of `shard` lies in `whole`.
  template <typename T>
  MOE_TILES_DEVICE Run Place(const Tile<T>& tile, int shard, const TensorView<T>& whole) const {
    return RunOf(whole.Window(tile.row + (rows_ ? shard * shape_.rows : 0),
                              tile.column + (rows_ ? 0 : shard * shape_.columns), tile.shape()));
  }

 private:
  bool rows_;
  TileShape shape_;
};

// Sends each part of `tile` to its shard's rank. After each round it calls receive(first, count)
// for those packs of this rank's part.
template <typename T, typename Receive>
MOE_TILES_DEVICE bool Scatter(const DeviceContext& context, Rounds& rounds, Collective call,
                              const Tile<T>& tile, const Shards& shards, const Receive& receive) {
  const TileShape whole = shards.Whole(context.size);
  if (!tile.Within(whole.rows, whole.columns)) return Fail(context, Cause::kBadShape);
  if (!rounds.Begin(call, Digest(tile) ^ (whole.rows * 31 + shards.shape().columns))) return false;
  const int slot = rounds.slot_packs();
  for (int64_t first = 0, longest = 1; first < longest; first += slot) {
    for (int distance = 0; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      const Run part = RunOf(shards.Cut(tile, peer).values);
      longest = Most(longest, part.packs());
      if (distance > 0) Copy(part.Part(first, slot), rounds.Outbox(peer, context.rank));
    }
    if (!rounds.Meet()) return false;
    receive(first, slot);
  }
  return rounds.End();
}

}  // namespace detail

// `tile` is of this rank's shard, and `out` is the whole: it gets every rank's tile, each in that
// rank's shard. The tile may already lie in its own place there.
template <typename T>
MOE_TILES_DEVICE bool AllGather(const DeviceContext& context, const Tile<T>& tile,
                                const TensorView<T>& out, Axis axis) {
  const auto shards = detail::Shards::Of(out, axis, context.size);
  if (!shards.Fill(out, context.size) ||
      !tile.Within(shards.shape().rows, shards.shape().columns)) {
    return Fail(context, Cause::kBadShape);
  }
  detail::Rounds rounds(context);
  if (!rounds.Begin(detail::Collective::kAllGather, detail::Digest(tile))) return false;
  const detail::Run from = detail::RunOf(tile.values);
  const int slot = rounds.slot_packs();
  for (int64_t first = 0; first < from.packs(); first += slot) {
    const detail::Run mine = from.Part(first, slot);
    const detail::Run kept = shards.Place(tile, context.rank, out).Part(first, slot);
    detail::Move(
        mine.packs(), [&](int64_t index) { return mine.Load(index); },
        [&](int64_t index, const detail::Pack& pack) {
          rounds.SendToAll(index, pack);
          kept.Store(index, pack);
        });
    if (!rounds.Meet()) return false;
    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      detail::Copy(rounds.Inbox(peer), shards.Place(tile, peer, out).Part(first, slot));
    }
  }
  return rounds.End();
}

// `tile` is of the whole, and `out` is this rank's shard: it gets the sum of what all ranks' tiles
// have in that shard, with the bits that AllReduce gives. A tile may span any shards.
template <typename T>
MOE_TILES_DEVICE bool ReduceScatter(const DeviceContext& context, const Tile<T>& tile,
                                    const TensorView<T>& out, Axis axis) {
  const detail::Shards shards(axis, {out.rows, out.columns});
  const Tile<T> own = shards.Cut(tile, context.rank);
  detail::Rounds rounds(context);
  const auto add = [&](int64_t first, int count) {
    const detail::Run mine = detail::RunOf(own.values).Part(first, count);
    const detail::Run result = shards.Place(own, 0, out).Part(first, count);
    detail::ForEach(mine.packs(), [&](int64_t index) {
      result.Store(index, rounds.Sum<T>(index, mine.Load(index)));
    });
  };
  return detail::Scatter(context, rounds, detail::Collective::kReduceScatter, tile, shards, add);
}

// `tile` is of a matrix with the shape of `out`. Shard p of rank r's matrix becomes shard r of rank
// p's `out`. A tile may span any shards.
template <typename T>
MOE_TILES_DEVICE bool AllToAll(const DeviceContext& context, const Tile<T>& tile,
                               const TensorView<T>& out, Axis axis) {
  const auto shards = detail::Shards::Of(out, axis, context.size);
  if (!shards.Fill(out, context.size)) return Fail(context, Cause::kBadShape);
  const Tile<T> own = shards.Cut(tile, context.rank);
  detail::Rounds rounds(context);
  const auto place = [&](int64_t first, int count) {
    detail::Copy(detail::RunOf(own.values).Part(first, count),
                 shards.Place(own, context.rank, out).Part(first, count));
    for (int distance = 1; distance < context.size; ++distance) {
      const int peer = rounds.Next(distance);
      detail::Copy(rounds.Inbox(peer), shards.Place(own, peer, out).Part(first, count));
    }
  };
  return detail::Scatter(context, rounds, detail::Collective::kAllToAll, tile, shards, place);
}

}  // namespace moe::tiles
