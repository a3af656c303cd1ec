#pragma once

// The kernel of these tests, as a user would write it. It runs on a GPU and on host threads.

#include "ops/cuda/tiles/all_reduce.h"
#include "ops/cuda/tiles/one_sided.h"
#include "ops/cuda/tiles/row_exchange.h"
#include "ops/cuda/tiles/shards.h"
#include "tests/ops/tiles/cases.h"

namespace moe::test {

MOE_TILES_DEVICE void Dawdle(tiles::Word nanoseconds) {
  const tiles::Word start = tiles::detail::Nanoseconds();
  while (tiles::detail::Nanoseconds() - start < nanoseconds) tiles::detail::Pause();
}

template <typename T>
MOE_TILES_DEVICE tiles::TensorView<T> ViewOf(std::byte* data, const Matrix& matrix) {
  return {reinterpret_cast<T*>(data), matrix.rows, matrix.columns, matrix.stride};
}

// Gives `out` the previous rank's tile. Every launch reuses the same place in `symmetric`.
template <typename T>
MOE_TILES_DEVICE bool Shift(const tiles::DeviceContext& context, bool pushed,
                            const tiles::Tile<T>& tile, const tiles::TensorView<T>& symmetric,
                            const tiles::Tile<T>& shared, const tiles::TensorView<T>& out) {
  const int next = (context.rank + 1) % context.size;
  const int previous = (context.rank + context.size - 1) % context.size;
  if (!Put(context, tile, symmetric, pushed ? next : context.rank)) return false;
  if (!(pushed ? Signal(context, next) && Wait(context, previous) : Barrier(context))) return false;
  if (!Get(context, shared, out, pushed ? context.rank : previous)) return false;
  // Between two ranks the next is also the previous, and its signals are simply counted.
  return pushed ? Signal(context, previous) && Wait(context, next) : Barrier(context);
}

template <typename T>
MOE_TILES_DEVICE bool Work(const tiles::DeviceContext& context, const Job& job) {
  const Case& what = job.what;
  const auto in = ViewOf<const T>(job.in, job.in_matrix);
  const auto out = ViewOf<T>(job.out, job.out_matrix);
  const auto symmetric = ViewOf<T>(job.symmetric, job.in_matrix);
  const int64_t count = in.CountTiles(what.tile);
  bool sound = true;
  for (int64_t index = tiles::detail::BlockIndex(); sound && index < count; index += job.blocks) {
    if (job.delay_nanoseconds > 0) Dawdle(job.delay_nanoseconds);
    const tiles::Tile<T> tile = in.TileAt(index, what.tile);
    switch (what.op) {
      case Op::kAllReduce:
        sound = AllReduce(context, tile, out, what.algorithm);
        break;
      case Op::kAllGather:
        sound = AllGather(context, tile, out, what.axis);
        break;
      case Op::kReduceScatter:
        sound = ReduceScatter(context, tile, out, what.axis);
        break;
      case Op::kAllToAll:
        sound = AllToAll(context, tile, out, what.axis);
        break;
      case Op::kRows:
        sound = ExchangeRows(context, {static_cast<int>(index), static_cast<int>(count)}, in,
                             job.send_counts, out, job.receive_counts);
        break;
      case Op::kPut:
      case Op::kGet:
        sound = Shift(context, what.op == Op::kPut, tile, symmetric,
                      symmetric.TileAt(index, what.tile), out);
        break;
    }
  }
  return sound;
}

}  // namespace moe::test
