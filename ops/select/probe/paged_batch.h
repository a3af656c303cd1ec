#pragma once

#include <vector>

#include "ops/select/probe/operand.h"

namespace moe::probe {

struct Sequence {
  int past = 0;  // Tokens before this step.
  int rows = 1;
  int shared_pages = 0;  // Its first pages are those of the first sequence.
};

// The tables and the cache of one step. Pages are shuffled and some belong to nobody. A slot that
// holds no token is NaN.
struct PagedBatch {
  // With `written`, the cache already holds the step's own rows.
  PagedBatch(Random& random, const std::vector<Sequence>& batch, int heads, int head_size,
             bool written);

  int64_t rows() const { return positions.dims[0]; }

  Operand positions, table_starts, page_table, cache, sequences;
};

}  // namespace moe::probe
