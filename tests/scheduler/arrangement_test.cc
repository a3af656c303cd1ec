#include "scheduler/arrangement.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace moe {
namespace {

// Tokens that each choose `top_k` distinct experts, the i-th most popular with weight 1 / i.
std::vector<int32_t> ZipfChoices(std::span<const int32_t> by_popularity, int tokens, int top_k,
                                 std::mt19937& random) {
  std::vector<double> weights;
  for (size_t i = 1; i <= by_popularity.size(); ++i) weights.push_back(1.0 / i);
  std::discrete_distribution<int> draw(weights.begin(), weights.end());
  std::vector<int32_t> ids;
  while (std::ssize(ids) < tokens * top_k) {
    const int32_t id = by_popularity[draw(random)];
    if (std::count(ids.end() - ids.size() % top_k, ids.end(), id) == 0) ids.push_back(id);
  }
  return ids;
}

// The rows of the busiest rank over those of the mean one, when the ranks take the tokens in turn
// and each follows its table.
double RowsOfTheBusiest(const Arrangement& arrangement, std::span<const int32_t> ids, int top_k,
                        int ranks) {
  const int64_t per_rank = std::ssize(arrangement.experts_by_slot()) / ranks;
  std::vector<std::vector<int32_t>> tables(ranks);
  for (int rank = 0; rank < ranks; ++rank) tables[rank] = arrangement.Table(rank);
  std::vector<double> rows(ranks);
  for (size_t i = 0; i < ids.size(); ++i) {
    const size_t token = i / top_k;
    const int32_t* row = &tables[token % ranks][ids[i] * (1 + ranks)];
    const int32_t slot = row[1 + token / ranks % row[0]];
    if (arrangement.experts_by_slot()[slot] != ids[i]) ADD_FAILURE() << "slot " << slot;
    ++rows[slot / per_rank];
  }
  return std::ranges::max(rows) * ranks / std::ssize(ids);
}

TEST(Arrangement, ZipfRoutingEndsWithinATenthOfTheMean) {
  constexpr int kExperts = 128;
  constexpr int kRanks = 8;
  constexpr int kTopK = 8;
  std::mt19937 random(1);
  std::vector<int32_t> by_popularity(kExperts);
  std::iota(by_popularity.begin(), by_popularity.end(), 0);
  Arrangement arrangement(kExperts, kRanks, Arrangement::SlotCount(kExperts, kRanks, 16));
  ASSERT_EQ(arrangement.experts_by_slot().size(), kExperts + 16);

  for (int round = 0; round < 6; ++round, std::ranges::shuffle(by_popularity, random)) {
    std::vector<int64_t> load(kExperts);
    for (const int32_t id : ZipfChoices(by_popularity, 4096, kTopK, random)) ++load[id];
    // It is judged by tokens that it has not seen.
    const std::vector<int32_t> later = ZipfChoices(by_popularity, 4096, kTopK, random);
    const double before = RowsOfTheBusiest(arrangement, later, kTopK, kRanks);
    arrangement = arrangement.Balanced(load);
    const double after = RowsOfTheBusiest(arrangement, later, kTopK, kRanks);
    std::cout << "busiest rank over the mean: " << before << ", then " << after << '\n';
    EXPECT_GT(before, 1.2);
    EXPECT_LT(after, 1.1);
  }
}

TEST(Arrangement, AnyLoadKeepsEveryExpertAndNeverGetsWorse) {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    const int ranks = 2 + random() % 7;
    const int experts = 1 + random() % 24;
    Arrangement arrangement(experts, ranks, Arrangement::SlotCount(experts, ranks, random() % 40));
    for (int step = 0; step < 3; ++step) {
      std::vector<int64_t> load(experts);
      for (int64_t& tokens : load) tokens = random() % 3 == 0 ? 0 : int64_t{1} << random() % 20;
      const Arrangement next = arrangement.Balanced(load);
      ASSERT_LE(next.BusiestRank(load), arrangement.BusiestRank(load));
      for (int expert = 0; expert < experts; ++expert) {
        ASSERT_THAT(std::ranges::count(next.experts_by_slot(), expert),
                    testing::AllOf(testing::Ge(1), testing::Le(ranks)));
      }
      arrangement = next;
    }
  }
}

TEST(Arrangement, NothingMovesForASmallGain) {
  const Arrangement even(8, 2, 8);
  const std::vector<int64_t> load = {104, 104, 100, 100, 100, 100, 100, 100};
  EXPECT_TRUE(std::ranges::equal(even.Balanced(load).experts_by_slot(), even.experts_by_slot()));
}

}  // namespace
}  // namespace moe
