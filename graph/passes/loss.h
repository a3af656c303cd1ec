#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace moe {

// A target that counts for nothing, as in PyTorch. So does any other outside the vocabulary.
inline constexpr int32_t kIgnoredTarget = -100;

// Makes a language model give `loss`, f32 [1], in place of `logits`: their mean cross entropy with
// two new inputs.
//   targets       i32 [tokens], the id that should follow each token
//   target_count  i32 [1], how many targets are not ignored, on all ranks together and in all the
//                 steps whose gradients the caller adds up
// Logits that come from a linear without bias, and that nothing else reads, are never held whole.
// In a tensor team they are not gathered either: the rank at `index_in_team` scores its own ids,
// and the ranks trade one log-sum a token. After an error the graph is as it was.
Status AppendLoss(Graph& graph, int index_in_team = 0);

}  // namespace moe
