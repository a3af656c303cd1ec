#pragma once

// Copies to and from a peer's symmetric memory, and the signals that order them. Only Barrier needs
// the other ranks to make the same call.

#include "rounds.h"

namespace moe::tiles {
namespace detail {

MOE_TILES_DEVICE bool EnterWith(const DeviceContext& context, int peer) {
  return peer >= 0 && peer < context.size ? Enter(context) : Fail(context, Cause::kBadPeer);
}

template <typename T>
MOE_TILES_DEVICE bool IsSymmetric(const DeviceContext& context, const TensorView<T>& view) {
  const int64_t elements = view.rows > 0 ? (view.rows - 1) * view.stride + view.columns : 0;
  return view.stride >= 0 &&
         context.memory.Holds(view.data, elements * static_cast<int64_t>(sizeof(T)));
}

template <typename T>
MOE_TILES_DEVICE Run RunOn(const DeviceContext& context, int peer, TensorView<T> view) {
  view.data = context.memory.On(peer, view.data);
  return RunOf(view);
}

}  // namespace detail

// Writes `tile` to its place in `peer`'s copy of `symmetric`, a view of DeviceContext::memory. The
// peer may read it after it has taken this block's next signal, or passed its next collective.
template <typename T>
MOE_TILES_DEVICE bool Put(const DeviceContext& context, const Tile<T>& tile,
                          const TensorView<T>& symmetric, int peer) {
  if (!tile.Within(symmetric.rows, symmetric.columns)) return Fail(context, Cause::kBadShape);
  if (!detail::IsSymmetric(context, symmetric)) return Fail(context, Cause::kNotSymmetric);
  if (!detail::EnterWith(context, peer)) return false;
  detail::Copy(detail::RunOf(tile.values),
               detail::RunOn(context, peer, symmetric.Window(tile.row, tile.column, tile.shape())));
  detail::SyncBlock();
  return true;
}

// Reads `peer`'s copy of `symmetric`, a tile that lies in DeviceContext::memory, to its place in
// `out`.
template <typename T>
MOE_TILES_DEVICE bool Get(const DeviceContext& context, const Tile<T>& symmetric,
                          const TensorView<T>& out, int peer) {
  if (!symmetric.Within(out.rows, out.columns)) return Fail(context, Cause::kBadShape);
  if (!detail::IsSymmetric(context, symmetric.values)) return Fail(context, Cause::kNotSymmetric);
  if (!detail::EnterWith(context, peer)) return false;
  detail::Copy(detail::RunOn(context, peer, symmetric.values),
               detail::RunOf(out.Window(symmetric.row, symmetric.column, symmetric.shape())));
  detail::SyncBlock();
  return true;
}

// Sends one signal to this block's like on `peer`, and does not wait. Signals are counted, so none
// is lost however far the sender runs ahead.
MOE_TILES_DEVICE bool Signal(const DeviceContext& context, int peer) {
  if (!detail::EnterWith(context, peer)) return false;
  if (detail::ThreadIndex() == 0) {
    const int block = detail::BlockIndex();
    StoreRelease(&context.LaneOn(peer, block)->signals[context.rank],
                 ++context.LaneOn(context.rank, block)->signals_sent[peer]);
  }
  return true;
}

// Takes the next signal from `peer`. All that its block read or wrote before it is then done.
MOE_TILES_DEVICE bool Wait(const DeviceContext& context, int peer) {
  if (!detail::EnterWith(context, peer)) return false;
  Lane* const lane = context.LaneOn(context.rank, detail::BlockIndex());
  return detail::AllInBlock(
      detail::ThreadIndex() != 0 ||
      WaitFor(context, peer, &lane->signals[peer], ++lane->signals_taken[peer]));
}

// Meets this block's like on every rank. All that they read or wrote before is then done.
MOE_TILES_DEVICE bool Barrier(const DeviceContext& context) {
  detail::Rounds rounds(context);
  return rounds.Begin(detail::Collective::kBarrier, 0) && rounds.Meet() && rounds.End();
}

}  // namespace moe::tiles
