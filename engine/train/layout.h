#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/passes/tensor_shard.h"
#include "scheduler/planner.h"

namespace moe {

// Where trained parameters lie: end to end in a few flat groups, so that one kernel updates many
// and one collective moves many.
//
// Of each group a rank has all the weights, and a share of the rest: gradients, f32 master weights
// and moments. Every element is in exactly one rank's share. A group of experts holds only the
// rank's own, and is all its share. A replicated group, a bucket, is cut evenly among the ranks
// that have it: all of them, or for tensor shards those with the same index in their teams.
class ParameterLayout {
 public:
  // A group is a matrix with this many columns, and each parameter begins a row.
  static constexpr int64_t kColumns = 256;

  struct Group {
    DType dtype;  // Of its weights.
    bool matrices;
    Team holders;
    int64_t rows = 0;

    bool bucket() const { return holders.size > 1; }
  };

  struct Entry {
    ValueId value;
    std::string name;
    Dims dims;  // Of the whole parameter.
    int group = 0;
    int64_t offset = 0;          // In elements.
    std::vector<int32_t> homes;  // Placement::homes, for experts on several ranks.
    Dims own_dims;               // Of what a rank's graph has of it.
    std::optional<TensorShard> shard;
  };

  // Consecutive elements of a parameter in one rank's share.
  struct Run {
    int64_t first;  // In the parameter.
    int64_t count;
    int64_t at;  // In the share.
  };

  // `trained` lists parameters of `graph` in the order in which their gradients are ready.
  static StatusOr<ParameterLayout> Make(const Graph& graph, std::span<const ValueId> trained,
                                        const TensorShards& shards, const PlanOptions& planning);

  const std::vector<Group>& groups() const { return groups_; }
  const std::vector<Entry>& entries() const { return entries_; }
  // Null for a parameter that is not trained.
  const Entry* Find(std::string_view name) const;

  TensorType WeightsType(int group) const;
  TensorType ShareType(int group) const;
  // Where the share of `rank` lies in what its graph has of `entry`, which is not of experts.
  Run ShareOf(const Entry& entry, int rank) const;
  // What `rank` has of the `count` elements from `first` on, in order.
  std::vector<Run> RunsOf(const Entry& entry, int rank, int64_t first, int64_t count) const;

 private:
  int tensor_ranks_ = 1;
  std::vector<Group> groups_;
  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> indices_;  // Of the entries, by name.
};

// The arrays that a group has, by which the graphs of a trainer name them.
enum class Array {
  kWeights,
  kBucket,  // The rank's own part of a bucket's gradients, before they are summed.
  kGradient,
  kMaster,
  kFirstMoment,
  kSecondMoment,
};
std::string NameOf(Array array, int group);
constexpr Array MomentArray(int moment) {
  return moment == 0 ? Array::kFirstMoment : Array::kSecondMoment;
}

}  // namespace moe
