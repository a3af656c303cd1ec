#pragma once

// The ops in which all ranks take part, in teams of `ranks` that lie `stride` apart (see Team).
// Below, a rank is an index in its team.
//
// An exchange takes the optional operands send_counts and receive_counts, and then its payloads:
// tensors with one block of rows for each rank. Block p of rank r becomes block r of rank p.
//   ep_prepare        the counts, ids and mixing weights of pick_ranks
//   ep_dispatch       the tokens
//   gated_dispatch    scatter_rows and the same, by the ids sent, in the order of the receiver's
//                     `experts`; it raises a gate, which shut_gate has zeroed (see Urgency)
//   carrying_dispatch that, with the payloads of the next chunk's ep_prepare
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
// With `axis` 1 the first two join and cut columns instead, and the rows may be of any kind. If
// `columns` is not 0 the result has so many: a gather drops the rest, and a scatter pads with
// zeros. A sum takes an optional f32 `bias` for the columns of its result, which is added once.
//
// All rows of a run travel, live or not, so the ranks must agree on their bound.
//
// These three have gradients. Of a value that all ranks of a team have alike, each holds a part of
// the gradient, and the parts add up to it. So the gradient of all_reduce is all_reduce, and the
// other two are each other's.

#include "ops/defs/op_def.h"
#include "ops/device/communicator.h"

namespace moe {

inline constexpr int kFirstPayload = 2;

inline Team TeamOf(const Attributes& attributes) {
  return {static_cast<int>(attributes.Int("ranks")),
          std::max(1, static_cast<int>(attributes.Int("stride")))};
}
inline Attributes AttributesOf(const Team& team) {
  return {{"ranks", int64_t{team.size}}, {"stride", int64_t{team.stride}}};
}

// Null when there is no such collective.
const OpDef* FindCollective(std::string_view name);

}  // namespace moe
