#pragma once

#include <array>

namespace moe {

// What a team does with a product. See products.h.
enum class TeamProductKind { kAllReduce, kReduceScatter, kGatherResult, kGatherInput };

inline constexpr std::array kTeamProductKinds = {
    TeamProductKind::kAllReduce, TeamProductKind::kReduceScatter, TeamProductKind::kGatherResult,
    TeamProductKind::kGatherInput};

// The most ranks that a fused kernel joins.
inline constexpr int kMaxProductTeam = 8;

constexpr bool IsReduction(TeamProductKind kind) {
  return kind == TeamProductKind::kAllReduce || kind == TeamProductKind::kReduceScatter;
}

}  // namespace moe
