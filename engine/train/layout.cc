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
                                                const TensorShards& shards,
                                                const PlanOptions& planning) {
  ParameterLayout layout;
  layout.tensor_ranks_ = planning.tensor_ranks;
  const std::vector<ValueId> experts = ExpertWeights(graph);
  std::map<std::tuple<DType, bool, int>, int> open;  // The latest group of each kind.
  for (const ValueId id : trained) {
    const Value& value = graph.values[id];
    Entry entry{
        .value = id, .name = value.name, .dims = value.type.dims, .own_dims = value.type.dims};
    const bool of_experts = std::ranges::binary_search(experts, id);
    Team holders{planning.ranks, 1};
    if (const auto shard = shards.find(id); shard != shards.end()) {
      entry.shard = shard->second;
      entry.dims = shard->second.whole;
      holders = {planning.teams(), planning.tensor_ranks};
    } else if (planning.ranks > 1 && of_experts) {
      holders = {};
      MOE_ASSIGN_OR_RETURN(Placement placement,
                           Placement::Make(entry.dims[0], planning.ranks, planning.expert_ranks));
      entry.homes = std::move(placement.homes);
      entry.own_dims[0] = placement.per_rank;
    }
    // The experts' biases are a vector for each.
    const Group kind{value.type.dtype, entry.dims.rank() > (of_experts ? 2 : 1), holders};
    const auto [latest, is_new] = open.try_emplace({kind.dtype, kind.matrices, holders.size});
    if (is_new ||
        layout.groups_[latest->second].rows >= (kind.bucket() ? kBucketRows : kGroupRows)) {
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
  for (Group& group : layout.groups_) group.rows = RoundUp(group.rows, group.holders.size);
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
  return {DType::kF32, {groups_[group].rows / groups_[group].holders.size, kColumns}};
}

ParameterLayout::Run ParameterLayout::ShareOf(const Entry& entry, int rank) const {
  const int64_t size = ShareType(entry.group).dims.Count();
  const int64_t start = groups_[entry.group].holders.IndexOf(rank) * size - entry.offset;
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + size, entry.own_dims.Count());
  return {first, std::max<int64_t>(end - first, 0), first - start};
}

std::vector<ParameterLayout::Run> ParameterLayout::RunsOf(const Entry& entry, int rank,
                                                          int64_t first, int64_t count) const {
  std::vector<Run> runs;
  const auto add = [&](const Run& held) {
    const int64_t begin = std::max(held.first, first);
    const int64_t end = std::min(held.first + held.count, first + count);
    if (begin < end) runs.push_back({begin, end - begin, held.at + begin - held.first});
  };
  const int64_t each = entry.dims.Count(1);
  if (entry.shard) {
    const Run share = ShareOf(entry, rank);
    for (const TensorShard::Run& run :
         entry.shard->RunsOf(rank % tensor_ranks_, first / each, CeilDiv(first + count, each))) {
      const int64_t begin = std::max(run.at, share.first);
      const int64_t end = std::min(run.at + run.count, share.first + share.count);
      add({run.first + begin - run.at, end - begin, share.at + begin - share.first});
    }
  } else if (entry.homes.empty()) {
    add(ShareOf(entry, rank));
  }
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
