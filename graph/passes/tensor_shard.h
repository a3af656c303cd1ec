#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "graph/graph.h"

namespace moe {

// A stretch of an axis that is dealt out to a tensor team in pieces of one width. All ranks must
// plan the same graph, so a piece that reaches past the stretch is filled up with zeros.
struct Band {
  int64_t first = 0;
  int64_t length = 0;
  int64_t width = 0;
  int copies = 1;  // So many adjacent ranks get the same piece.

  bool operator==(const Band&) const = default;
};

// How a vector or a matrix is cut for a tensor team: a rank has its piece of each band, end to end.
struct TensorShard {
  // Consecutive elements that a rank has.
  struct Run {
    int64_t first;  // In the whole tensor.
    int64_t count;
    int64_t at;  // In the shard.
  };

  Dims own_dims() const;
  // What the rank at `index` has of the rows from `first_row` to before `end_row` of the whole
  // tensor, in order. All of its shard that no run covers is zero.
  std::vector<Run> RunsOf(int index, int64_t first_row, int64_t end_row) const;

  bool operator==(const TensorShard&) const = default;

  Dims whole;
  int axis = 0;
  std::vector<Band> bands;
};

// By parameter. Those that every rank has whole are not listed.
using TensorShards = std::map<ValueId, TensorShard>;

}  // namespace moe
