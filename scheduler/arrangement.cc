#include "scheduler/arrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/base/arithmetic.h"

namespace moe {
namespace {

// Shares of the mean rank's load. Counts are noisy, and moves are not free.
constexpr double kEvenEnough = 0.01;
constexpr double kWorthMoving = 0.03;

}  // namespace

int64_t Arrangement::SlotCount(int64_t experts, int ranks, int64_t replicas) {
  return ranks * std::clamp((experts + replicas) / ranks, CeilDiv(experts, ranks), experts);
}

Arrangement::Arrangement(int64_t experts, int ranks, int64_t slots)
    : experts_(experts), ranks_(ranks), held_(slots) {
  for (int64_t slot = 0; slot < slots; ++slot) {
    const int64_t first = CeilDiv(slot / per_rank() * experts, ranks);
    held_[slot] = static_cast<int32_t>((first + slot % per_rank()) % experts);
  }
}

std::vector<int> Arrangement::Copies() const {
  std::vector<int> copies(experts_);
  for (const int32_t expert : held_) ++copies[expert];
  return copies;
}

std::vector<double> Arrangement::SlotLoads(std::span<const int64_t> load) const {
  const std::vector<int> copies = Copies();
  std::vector<double> loads;
  loads.reserve(held_.size());
  for (const int32_t expert : held_)
    loads.push_back(static_cast<double>(load[expert]) / copies[expert]);
  return loads;
}

std::vector<double> Arrangement::RankLoads(std::span<const double> slot_loads) const {
  std::vector<double> loads(ranks_);
  for (size_t slot = 0; slot < held_.size(); ++slot) loads[slot / per_rank()] += slot_loads[slot];
  return loads;
}

double Arrangement::BusiestRank(std::span<const int64_t> load) const {
  return std::ranges::max(RankLoads(SlotLoads(load)));
}

Arrangement Arrangement::Balanced(std::span<const int64_t> load) const {
  const double mean = std::accumulate(load.begin(), load.end(), 0.0) / ranks_;
  const double worthwhile = BusiestRank(load) - kWorthMoving * mean;
  if (worthwhile <= mean) return *this;
  Arrangement next = *this;
  next.ReplicateTheHottest(load);
  next.SwapUntilEven(load, (1 + kEvenEnough) * mean);
  return next.BusiestRank(load) < worthwhile ? next : *this;
}

void Arrangement::ReplicateTheHottest(std::span<const int64_t> load) {
  std::vector<int> wanted(experts_, 1);
  const auto share = [&](int64_t expert) {
    return wanted[expert] < ranks_ ? static_cast<double>(load[expert]) / wanted[expert] : -1;
  };
  for (int64_t spare = std::ssize(held_) - experts_; spare > 0; --spare) {
    int64_t hottest = 0;
    for (int64_t expert = 1; expert < experts_; ++expert) {
      if (share(expert) > share(hottest)) hottest = expert;
    }
    ++wanted[hottest];
  }

  std::vector<int> copies = Copies();
  int32_t lacking = 0;
  for (int32_t& expert : held_) {
    if (copies[expert] <= wanted[expert]) continue;
    while (copies[lacking] >= wanted[lacking]) ++lacking;
    --copies[std::exchange(expert, lacking)];
    ++copies[lacking];
  }
}

// Each swap takes a slot of the busiest rank, and the partner that leaves the two ranks lightest.
void Arrangement::SwapUntilEven(std::span<const int64_t> load, double goal) {
  std::vector<double> slots = SlotLoads(load);
  for (size_t swaps = 0; swaps < held_.size(); ++swaps) {
    const std::vector<double> ranks = RankLoads(slots);
    const int64_t busiest = std::ranges::max_element(ranks) - ranks.begin();
    if (ranks[busiest] <= goal) return;
    double lightest = ranks[busiest];
    std::pair<int64_t, int64_t> best;
    for (int64_t from = busiest * per_rank(); from < (busiest + 1) * per_rank(); ++from) {
      for (int64_t to = 0; to < std::ssize(slots); ++to) {
        const double moved = slots[from] - slots[to];
        const double left = std::max(ranks[busiest] - moved, ranks[to / per_rank()] + moved);
        if (left >= lightest) continue;
        lightest = left;
        best = {from, to};
      }
    }
    if (lightest == ranks[busiest]) return;
    std::swap(slots[best.first], slots[best.second]);
    std::swap(held_[best.first], held_[best.second]);
  }
}

std::vector<int32_t> Arrangement::Table(int turn) const {
  const int64_t width = 1 + ranks_;
  std::vector<int32_t> table(experts_ * width);
  const std::vector<int> copies = Copies();
  for (int32_t slot = 0; slot < std::ssize(held_); ++slot) {
    int32_t* row = &table[held_[slot] * width];
    row[1 + (row[0] + turn) % copies[held_[slot]]] = slot;
    ++row[0];
  }
  return table;
}

}  // namespace moe
