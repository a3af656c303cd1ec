// The routers' losses, loads and biases.

#include <numeric>

#include "graph/layers/feed_forward.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

class Routers : public Training {
 protected:
  Routers() {
    options_.training.optimiser.balance_loss = 0.3;
    options_.training.optimiser.z_loss = 0.05;
  }

  const Checkpoint model_ = Family("mixtral");
};

// Each layer sends every token to one of its two experts, and the layers choose different ones.
TEST_P(Routers, ACollapseShowsInEachLayersOwnLoss) {
  GraphBuilder b;
  const ValueId input = b.Input("x", {DType::kF32, {1, 1}, Symbol::kTokens});
  const MoeConfig layer = {.experts = 2, .top_k = 1, .width = 1};
  b.Output("y", b.Apply("add", {Moe(b, "a.", input, layer), Moe(b, "b.", input, layer)}));
  const std::vector<float> first = {30, 0}, second = {0, 30}, ones(4, 1);
  Checkpoint pair{.graph = Must(std::move(b).Finish()),
                  .tensors = {{"a.router", Borrowed(first)}, {"b.router", Borrowed(second)}}};
  for (const std::string prefix : {"a.", "b."}) {
    pair.tensors[prefix + "w_in"] = Borrowed(ones);
    pair.tensors[prefix + "w_out"] = Borrowed(std::span(ones).first(2));
  }
  options_.training.optimiser.bias_rate = 0.25;
  OnRanks(2, pair, options_, [&](Trainer& trainer) {
    const Tensor x{const_cast<float*>(ones.data()), DType::kF32, {1 + RankOf(trainer), 1}};
    const Losses losses = Must(trainer.Forward({{"x", x}}));
    EXPECT_NEAR(losses.balance, 2, 1e-5);
    EXPECT_NEAR(losses.z, 900, 1e-2);
    Must(trainer.Backward({{"y", x}}));
    EXPECT_EQ(Must(trainer.Update()).imbalance, 2);
    EXPECT_EQ(trainer.load(), (std::vector<std::vector<int64_t>>{{3, 0}, {0, 3}}));
    EXPECT_THAT(Read(trainer, "a.router_bias"), testing::ElementsAre(-0.25, 0.25));
    EXPECT_THAT(Read(trainer, "b.router_bias"), testing::ElementsAre(0.25, -0.25));
  });
}

TEST_P(Routers, PaddingCountsForNothing) {
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    const auto pass = [&](std::vector<int32_t> ids) {
      std::vector<int32_t> mask;
      mask.reserve(ids.size());
      for (const int32_t id : ids) mask.push_back(id >= 0 ? 1 : 0);
      Must(trainer.ClearGradients());
      const Dims dims = {std::ssize(ids)};
      const Losses losses = Must(trainer.Forward({{"input_ids", {ids.data(), DType::kI32, dims}},
                                                  {"mask", {mask.data(), DType::kI32, dims}}}));
      Must(trainer.Backward());
      std::vector<float> all = ReadAll(trainer, /*gradient=*/true);
      for (const double figure : {losses.cross_entropy, losses.balance, losses.z})
        all.push_back(figure);
      all.push_back(losses.tokens);
      return all;
    };
    const std::vector<float> alone = pass({3, 1, 4, 1, 5});
    EXPECT_LT(RelativeError(pass({-1, -1, 3, 1, 4, 1, 5, -1, -1, -1, -1}), alone), 1e-6);
    EXPECT_THAT(pass({-1, -1, -1}), testing::Each(0));
    EXPECT_THAT(pass({}), testing::Each(0));
    Must(trainer.Update());
    EXPECT_THAT(trainer.load(), testing::Each(testing::Each(0)));
  });
}

TEST_P(Routers, LoadsCountNeitherEvaluationNorRecomputation) {
  options_.training.optimiser.bias_rate = 0.02;
  std::vector<float> plain;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    TrainUntil(trainer, 3);
    plain = Read(trainer, "layers.1.moe.router_bias");
  });
  EXPECT_THAT(plain, testing::Contains(testing::Ne(0)));
  options_.training.recompute = true;
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    for (const int steps : {1, 2, 3}) {
      Must(trainer.Forward(Rows(trainer, 9), /*evaluate=*/true));
      TrainUntil(trainer, steps);
      const std::vector<int64_t>& load = trainer.load().front();
      EXPECT_EQ(std::reduce(load.begin(), load.end()),
                trainer.program().language.value().top_k * Recorded::kBatch * Recorded::kLength);
    }
    EXPECT_EQ(Read(trainer, "layers.1.moe.router_bias"), plain);
  });
}

TEST_P(Routers, RoutingIsRecordedAndReplayed) {
  NamedResults routing;
  double loss = 0;
  options_.training.record_routing = true;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    loss = Must(trainer.Forward(Rows(trainer, 0))).cross_entropy;
    routing = Must(trainer.Outputs());
  });
  options_.training.record_routing = false;
  options_.training.replay_routing = true;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    NamedViews inputs = Rows(trainer, 0);
    EXPECT_ERROR(trainer.Forward(inputs), "routing.0");
    for (auto& [name, ids] : routing) inputs[name] = {ids.bytes.data(), ids.dtype, ids.dims};
    EXPECT_NEAR(Must(trainer.Forward(inputs)).cross_entropy, loss, 1e-6);
    const std::span ids = routing.at("routing.0").elements<int32_t>();
    std::ranges::rotate(ids, ids.begin() + routing.at("routing.0").dims[1]);
    EXPECT_GT(std::abs(Must(trainer.Forward(inputs)).cross_entropy - loss), 1e-4);
  });
}

MOE_RUN_ON_EACH_DEVICE(Routers);

}  // namespace
}  // namespace moe::test
