#include "serialization/hub/random_checkpoint.h"

#include <cmath>
#include <numeric>

#include "graph/layers/feed_forward.h"
#include "serialization/open.h"
#include "serialization/storable.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

double RootMeanSquare(const StoredTensor& tensor) {
  const std::vector<float> values = FloatsOf(tensor);
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

TEST(RandomCheckpoint, HasTheGraphAndRotationOfItsConfig) {
  Checkpoint drawn = Must(RandomCheckpoint(Fixture("models/qwen3_moe/config.json"), 1));
  EXPECT_OK(CheckStorable(drawn));
  EXPECT_NEAR(RootMeanSquare(drawn.tensors.at("embedding")), 1, 0.05);
  EXPECT_NEAR(RootMeanSquare(drawn.tensors.at("layers.0.moe.w_in")), 1 / std::sqrt(40), 0.01);
  EXPECT_NEAR(RootMeanSquare(drawn.tensors.at("layers.0.moe.w_out")), 1 / std::sqrt(16), 0.01);
  EXPECT_THAT(FloatsOf(drawn.tensors.at("layers.0.attention.q_norm")), testing::Each(1));

  const Checkpoint saved = Must(OpenCheckpoint(Fixture("models/qwen3_moe")));
  for (auto& [name, tensor] : drawn.tensors) {
    if (name != "rope_frequencies") tensor = saved.tensors.at(name);
  }
  ExpectSameModel(drawn, saved);
}

TEST(RandomCheckpoint, AHugeModelSharesAFewMiB) {
  const TempDir dir;
  WriteFile(dir / "config.json", R"({"model_type": "mixtral"})");
  const Checkpoint huge = Must(RandomCheckpoint(dir / "config.json", 1));
  EXPECT_OK(CheckStorable(huge));
  EXPECT_EQ(huge.tensors.at("layers.31.moe.w_in").elements(), int64_t{8} * 2 * 14336 * 4096);
  EXPECT_LT(huge.storage.size(), 10);

  WriteFile(dir / "config.json", R"({"model_type": "mixtral", "intermediate_size": 4000000})");
  EXPECT_ERROR(RandomCheckpoint(dir / "config.json", 1), "more than the limit");
}

TEST(RandomWeights, FollowTheSeed) {
  const Graph graph = Must(BuildMoeLayer(24, {.experts = 2, .top_k = 1, .width = 8}));
  const auto draw = [&](uint64_t seed) {
    return FloatsOf(Must(RandomWeights(graph, seed)).tensors.at("w_in"));
  };
  const std::vector<float> first = draw(1);
  EXPECT_EQ(first, draw(1));
  EXPECT_NE(first, draw(2));
  const auto second_expert = first.begin() + std::ssize(first) / 2;
  EXPECT_FALSE(std::equal(first.begin(), second_expert, second_expert));
}

}  // namespace
}  // namespace moe::test
