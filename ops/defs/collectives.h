#pragma once

// The ops in which all ranks take part. Each has the attribute `ranks`.
//
// An exchange takes the optional operands send_counts and receive_counts, and then its payloads:
// tensors with one block of rows for each rank. Block p of rank r becomes block r of rank p.
//   ep_prepare        the counts, ids and mixing weights of pick_ranks
//   ep_dispatch       the tokens
//   scaled_dispatch   the tokens in FP8, and their scales
//   ep_combine        one partial sum for each token received
//   ep_combine_grad   the tokens' output gradients, the way that ep_dispatch went
//   ep_dispatch_grad  the tokens' and the mixing weights' gradients, the way that ep_combine went
//   all_to_all        any matrix
// Sharding puts the five ep_ exchanges in place of the logical ops of the same names.
//
// The others take one matrix. Sums run in f32 in the order of the ranks, so all get the same bits.
//   all_gather        [n, c] to [ranks * n, c]
//   reduce_scatter    [ranks * n, c] to [n, c]: rank r gets the sum of everyone's block r
//   all_reduce        [n, c] to the sum of everyone's

#include "ops/defs/op_def.h"

namespace moe {

inline constexpr int kFirstPayload = 2;

// Null when there is no such collective.
const OpDef* FindCollective(std::string_view name);

}  // namespace moe
