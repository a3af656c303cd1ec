#pragma once

#include <algorithm>
#include <bit>

#include "graph/graph.h"

namespace moe {

// A chunk has a multiple of this many rows, so that each starts as aligned as its buffer.
inline constexpr int kChunkGranule = 8;

// A bucket of at least `tokens` that divides into as many chunks as are worth having.
constexpr int64_t SplittableSize(int64_t tokens) {
  return RoundUp(tokens,
                 std::min<int64_t>(std::bit_floor<uint64_t>(tokens), kMaxChunks * kChunkGranule));
}

// Repeats every node that works on tokens for each of `chunks` consecutive runs of them, so that
// one chunk's products and attention can cover another's transfers. Chunks meet only in the KV
// cache, where a later one finds an earlier one's keys, and in nodes that take all tokens at once.
// Unsupported, with the graph in no useful state, when it has plain attention.
Status SplitTokens(Graph& graph, int chunks);

// For a sharded graph with gradients, in two chunks or more. Repeats only the exchanges and what
// lies between them, and adds up the chunks' gradients of the experts' weights.
Status SplitExperts(Graph& graph, int chunks);

}  // namespace moe
