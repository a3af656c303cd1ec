#include "serialization/initial_weights.h"

#include <cmath>
#include <numeric>

#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

TEST(NormalTensor, FollowsTheNormalDistribution) {
  constexpr int64_t kCount = 1 << 19;
  const std::vector<float> values = FloatsOf(NormalTensor(1, "w", kCount, 3, 0.5));
  // Each bound is four standard errors.
  for (const double z : {-3.5, -2.0, -1.0, -0.3, 0.0, 0.1, 1.0, 2.5, 3.5}) {
    const double expected = std::erfc(-z / std::sqrt(2.0)) / 2;
    const double below = std::ranges::count_if(values, [&](float x) { return x < 3 + 0.5 * z; });
    EXPECT_NEAR(below / kCount, expected, 4 * std::sqrt(expected * (1 - expected) / kCount)) << z;
  }
}

TEST(NormalTensor, NeighboursNamesAndSeedsAreUncorrelated) {
  constexpr int64_t kCount = 1 << 16;
  const StoredTensor tensor = NormalTensor(1, "w", kCount + 2, 0, 1);
  const std::vector<float> values = FloatsOf(tensor.Part(0, kCount));
  for (const StoredTensor& other :
       {tensor.Part(1, kCount), tensor.Part(2, kCount), NormalTensor(2, "w", kCount, 0, 1),
        NormalTensor(1, "x", kCount, 0, 1)}) {
    const double sum =
        std::inner_product(values.begin(), values.end(), FloatsOf(other).begin(), 0.0);
    EXPECT_LT(std::abs(sum), 4 * std::sqrt(kCount));
  }
}

TEST(NormalTensor, AnyPartIsThatOfTheWhole) {
  const StoredTensor tensor = NormalTensor(7, "w", int64_t{1} << 37, 0, 1);
  const std::vector<float> start = FloatsOf(tensor.Part(0, 1000));
  for (const auto& [first, count] : {std::pair(1, 1), {255, 2}, {3, 600}, {512, 257}}) {
    EXPECT_THAT(FloatsOf(tensor.Part(first, count)),
                testing::ElementsAreArray(start.data() + first, count));
  }
  EXPECT_NE(FloatsOf(tensor.Part(int64_t{1} << 33, 1000)), start);
}

}  // namespace
}  // namespace moe::test
