#pragma once

// What a rank of a tensor team takes of a model.

#include <span>
#include <string_view>

#include "engine/target.h"
#include "graph/passes/tensor_parallel.h"
#include "serialization/checkpoint.h"

namespace moe {

TensorTeam TensorTeamOf(const Target& target);

// The shard of the rank at `index`. Nothing is read until the result is, and a run of rows stays
// where it lies.
StoredTensor ShardOf(const StoredTensor& whole, const TensorShard& shard, int index);

// Of what each rank of the group has told all others, with a `digest` of its `what`.
template <typename Vote>
Status RequireAlikeInTeams(std::span<const Vote> votes, int team_size, std::string_view what) {
  for (size_t rank = 0; rank < votes.size(); ++rank) {
    const size_t first = rank - rank % team_size;
    MOE_REQUIRE(votes[rank].digest == votes[first].digest, "ranks ", first, " and ", rank,
                " are in one tensor team, so they need the same ", what);
  }
  return OkStatus();
}

// For a `user` whose caller lays out the weights or the KV cache.
Status RefuseTensorTeam(const Target& target, std::string_view user);

}  // namespace moe
