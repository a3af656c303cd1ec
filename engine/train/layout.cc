#include "engine/train/layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "graph/passes/placement.h"
#include "ops/base/arithmetic.h"

namespace moe {
namespace {

// A group is closed at this many rows. A bucket (32 MiB of gradients) is then long enough to hide a
// collective's latency, and short enough not to hold up the experts' exchanges.
constexpr int64_t kBucketRows = int64_t{1} << 15;
constexpr int64_t kGroupRows = int64_t{1} << 22;

}  // namespace

StatusOr<ParameterLayout> ParameterLayout::Make(const Graph& graph,
                                                std::span<const ValueId> trained,
                                                const PlanOptions& planning) {
  ParameterLayout layout;
  layout.ranks_ = planning.ranks;
  const std::vector<ValueId> experts = ExpertWeights(graph);
  std::map<std::tuple<DType, bool, bool>, int> open;  // The latest group of each kind.
  for (const ValueId id : trained) {
    const Value& value = graph.values[id];
    Entry entry{
        .value = id, .name = value.name, .dims = value.type.dims, .own_dims = value.type.dims};
    const bool of_experts = std::ranges::binary_search(experts, id);
    if (planning.ranks > 1 && of_experts) {
      MOE_ASSIGN_OR_RETURN(Placement placement,
                           Placement::Make(entry.dims[0], planning.ranks, planning.expert_ranks));
      entry.homes = std::move(placement.homes);
      entry.own_dims[0] = placement.per_rank;
    }
    // The experts' biases are a vector for each.
    const Group kind{value.type.dtype, entry.dims.rank() > (of_experts ? 2 : 1),
                     planning.ranks > 1 && entry.homes.empty()};
    const auto [latest, is_new] = open.try_emplace({kind.dtype, kind.matrices, kind.bucket});
    if (is_new || layout.groups_[latest->second].rows >= (kind.bucket ? kBucketRows : kGroupRows)) {
      latest->second = static_cast<int>(layout.groups_.size());
      layout.groups_.push_back(kind);
    }
    entry.group = latest->second;
    int64_t& rows = layout.groups_[entry.group].rows;
    entry.offset = rows * kColumns;
    rows += CeilDiv(entry.own_dims.Count(), kColumns);
    layout.indices_[entry.name] = layout.entries_.size();
    layout.entries_.push_back(std::move(entry));
  }
  for (Group& group : layout.groups_) {
    if (group.bucket) group.rows = RoundUp(group.rows, planning.ranks);
  }
  return layout;
}

const ParameterLayout::Entry* ParameterLayout::Find(std::string_view name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? nullptr : &entries_[found->second];
}

TensorType ParameterLayout::WeightsType(int group) const {
  return {groups_[group].dtype, {groups_[group].rows, kColumns}};
}

TensorType ParameterLayout::ShareType(int group) const {
  return {DType::kF32, {groups_[group].rows / (groups_[group].bucket ? ranks_ : 1), kColumns}};
}

std::vector<ParameterLayout::Run> ParameterLayout::RunsOf(const Entry& entry, int rank,
                                                          int64_t first, int64_t count) const {
  std::vector<Run> runs;
  const auto add = [&](const Run& held) {
    const int64_t begin = std::max(held.first, first);
    const int64_t end = std::min(held.first + held.count, first + count);
    if (begin < end) runs.push_back({begin, end - begin, held.at + begin - held.first});
  };
  if (entry.homes.empty()) {
    const int64_t share = ShareType(entry.group).dims.Count();
    add({rank * share - entry.offset, share, 0});
  }
  const int64_t each = entry.dims.Count(1);
  const int64_t per_rank = entry.own_dims[0];
  for (int64_t expert = 0; expert < std::ssize(entry.homes); ++expert) {
    const int64_t home = entry.homes[expert];
    if (home / per_rank == rank) add({expert * each, each, entry.offset + home % per_rank * each});
  }
  return runs;
}

std::string NameOf(Array array, int group) {
  constexpr std::array kNames = {"weights", "bucket",       "gradient",
                                 "master",  "first_moment", "second_moment"};
  // No stored graph can have a name with a space.
  return Cat(kNames[static_cast<size_t>(array)], " ", group);
}

}  // namespace moe
