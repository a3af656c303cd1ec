#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace moe {

// Which expert each slot of one layer holds. Every rank has an equal run of the slots. Each expert
// has from one slot to as many as there are ranks, and its tokens are shared evenly among them.
class Arrangement {
 public:
  // The slots for `experts` and at most `replicas` more, unless the ranks need more to be equal.
  static int64_t SlotCount(int64_t experts, int ranks, int64_t replicas);

  // Even runs of consecutive experts, each running on into the next rank's to fill its slots.
  Arrangement(int64_t experts, int ranks, int64_t slots);

  std::span<const int32_t> experts_by_slot() const { return held_; }

  // `load` has each expert's tokens.
  double BusiestRank(std::span<const int64_t> load) const;

  // One that suits `load`, reached by few moves, since each is a copy of an expert's weights. It is
  // this one unless the busiest rank gains enough to be worth them.
  Arrangement Balanced(std::span<const int64_t> load) const;

  // The operand of pick_replicas, [experts, 1 + ranks]. Each row is rotated by `turn`, so that
  // ranks with a few tokens each do not all take the same replica.
  std::vector<int32_t> Table(int turn) const;

 private:
  int64_t per_rank() const { return std::ssize(held_) / ranks_; }
  std::vector<int> Copies() const;
  std::vector<double> SlotLoads(std::span<const int64_t> load) const;
  std::vector<double> RankLoads(std::span<const double> slot_loads) const;
  void ReplicateTheHottest(std::span<const int64_t> load);
  void SwapUntilEven(std::span<const int64_t> load, double goal);

  int64_t experts_;
  int ranks_;
  std::vector<int32_t> held_;
};

}  // namespace moe
