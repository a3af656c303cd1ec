#include "graph/passes/tensor_shard.h"

#include <algorithm>

namespace moe {

Dims TensorShard::own_dims() const {
  Dims dims = whole;
  dims[axis] = 0;
  for (const Band& band : bands) dims[axis] += band.width;
  return dims;
}

std::vector<TensorShard::Run> TensorShard::RunsOf(int index, int64_t first_row,
                                                  int64_t end_row) const {
  std::vector<Run> pieces;  // Along the axis.
  int64_t own_extent = 0;
  for (const Band& band : bands) {
    const int64_t skipped = index / band.copies * band.width;
    const int64_t count = std::min(band.width, band.length - skipped);
    if (count > 0) pieces.push_back({band.first + skipped, count, own_extent});
    own_extent += band.width;
  }
  std::vector<Run> runs;
  const int64_t columns = whole.Count(1);
  if (axis == 1) {
    for (int64_t row = first_row; row < end_row; ++row) {
      for (const Run& piece : pieces)
        runs.push_back({row * columns + piece.first, piece.count, row * own_extent + piece.at});
    }
    return runs;
  }
  for (const Run& piece : pieces) {
    const int64_t begin = std::max(piece.first, first_row);
    const int64_t rows = std::min(piece.first + piece.count, end_row) - begin;
    if (rows > 0)
      runs.push_back({begin * columns, rows * columns, (piece.at + begin - piece.first) * columns});
  }
  return runs;
}

}  // namespace moe
