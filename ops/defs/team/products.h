#pragma once

// Products that a team of ranks shares. Each has the operands and attributes of linear, and comes
// in two forms under one name.
//
// The stored op is linear on whole tensors, with a wish of how a tensor team is to split it. It is
// lowered at load to linear and a plain collective.
//
// The collective is the fusion of those two on one of T ranks, which all have the same rows:
//
//                        x         weight       bias     y
//   gemm_all_reduce      [m, k]    [n, k]       [n]      [m, n]    the sum of all ranks' products
//   gemm_reduce_scatter  [m, k]    [T n, k]     [n]      [m, n]    this rank's columns of that sum
//   gemm_all_gather      [m, k]    [n, k]       [n]      [m, T n]  all ranks' results side by side
//   all_gather_gemm      [m, k]    [n, T k]     [n]      [m, n]    from all ranks' x side by side
//
// A sum takes the products as rounded to the type of y, adds them in f32 in the order of the ranks,
// and then adds the bias.

#include <array>
#include <optional>
#include <string_view>

#include "ops/defs/op_def.h"
#include "ops/defs/team/kind.h"

namespace moe {

// By TeamProductKind.
inline constexpr std::array<std::string_view, 4> kTeamProducts = {
    "gemm_all_reduce", "gemm_reduce_scatter", "gemm_all_gather", "all_gather_gemm"};

constexpr std::string_view NameOf(TeamProductKind kind) {
  return kTeamProducts[static_cast<int>(kind)];
}

// Of either form. Nothing for any other op.
std::optional<TeamProductKind> TeamProductOf(const OpDef& op);

// The collective. Null when there is none of that name.
const OpDef* FindTeamProduct(std::string_view name);

namespace defs {

OpDef StoredTeamProduct(TeamProductKind kind);

}  // namespace defs
}  // namespace moe
