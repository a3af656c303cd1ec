// Gathering, reading and applying gradients.

#include "graph/builder.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

class Gathering : public Training {
 protected:
  const Checkpoint model_ = Family("qwen2_moe");
};

TEST_P(Gathering, TwoPartsOfABatchEqualTheWhole) {
  for (const int ranks : {1, 2}) {
    OnRanks(ranks, model_, options_, [&](Trainer& trainer) {
      Must(trainer.Forward(Rows(trainer, 0)));
      Must(trainer.Backward());
      const std::vector<float> whole = ReadAll(trainer, /*gradient=*/true);
      Must(trainer.ClearGradients());
      EXPECT_THAT(ReadAll(trainer, /*gradient=*/true), testing::Each(0));
      for (const auto& [first, count] : {std::pair(0, 1), std::pair(1, 3)}) {
        EXPECT_EQ(Must(trainer.Forward(Rows(trainer, 0, first, count))).targets, 9 * count);
        Must(trainer.Backward({}, count / 4.0));
      }
      EXPECT_LT(RelativeError(ReadAll(trainer, /*gradient=*/true), whole), 1e-5);

      // As PyTorch's users often do, between the two passes.
      Must(trainer.Forward(Rows(trainer, 0)));
      Must(trainer.ClearGradients());
      Must(trainer.Backward());
      EXPECT_EQ(ReadAll(trainer, /*gradient=*/true), whole);
    });
  }
}

TEST_P(Gathering, ALossOfOnesOwnGivesWhatTheBuiltInOneDoes) {
  std::vector<float> want;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    Must(trainer.Forward(Rows(trainer, 0, 0, 1)));
    Must(trainer.Backward());
    want = ReadAll(trainer, /*gradient=*/true);
  });
  options_.training.own_loss = true;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    Must(trainer.Forward(Rows(trainer, 0, 0, 1)));
    EXPECT_ERROR(trainer.Backward(), "needs the gradient of an output");
    HostTensor logits = Must(trainer.Outputs()).at("logits");
    for (int64_t token = 0; token < Recorded::kLength; ++token) {
      const std::span row =
          logits.elements<float>().subspan(token * logits.dims[1], logits.dims[1]);
      double sum = 0;
      for (float& logit : row) sum += logit = std::exp(logit);
      const bool counts = token + 1 < Recorded::kLength;
      for (float& share : row) share = counts ? static_cast<float>(share / sum) : 0;
      if (counts) row[ids_[token + 1]] -= 1;
    }
    Must(trainer.Backward({{"logits", {logits.bytes.data(), DType::kF32, logits.dims}}}, 1.0 / 9));
    EXPECT_LT(RelativeError(ReadAll(trainer, /*gradient=*/true), want), 1e-5);
  });
}

// y = w x, with w = [2, 3].
TEST_P(Gathering, AGraphOfOnesOwnTrainsAndGivesItsInputsGradients) {
  GraphBuilder b;
  const ValueId input = b.Input("x", {DType::kF32, {1, 2}, Symbol::kTokens});
  b.Output("y", b.Apply("linear", {input, b.Parameter("w", {1, 2})}));
  const std::vector<float> w = {2, 3};
  const Checkpoint line{.graph = Must(std::move(b).Finish()), .tensors = {{"w", Borrowed(w)}}};
  OnRanks(2, line, {{.optimiser = {.sgd = true, .learning_rate = 0.5}, .input_gradients = true}},
          [&](Trainer& trainer) {
            const float k = RankOf(trainer) + 1;
            std::vector<float> x = {k, 4}, dy = {k};
            Must(trainer.Forward({{"x", {x.data(), DType::kF32, {1, 2}}}}));
            Must(trainer.Backward({{"y", {dy.data(), DType::kF32, {1, 1}}}}));
            const NamedResults outputs = Must(trainer.Outputs());
            EXPECT_THAT(ElementsOf<float>(outputs.at("y").bytes), testing::ElementsAre(2 * k + 12));
            EXPECT_THAT(ElementsOf<float>(outputs.at("grad.x").bytes),
                        testing::ElementsAre(2 * k, 3 * k));
            EXPECT_EQ(Must(trainer.Update()).gradient_norm, 13);
            EXPECT_THAT(Read(trainer, "w"), testing::ElementsAre(-0.5, -3));
          });
}

TEST_P(Gathering, ClippingTakesTheNormOfAllRanks) {
  options_.training.optimiser = {.sgd = true, .learning_rate = 1, .max_norm = 1};
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    const std::string experts = "layers.0.moe.w_out";
    const std::vector<float> before = Read(trainer, "final_norm");
    std::vector<float> gradient(Read(trainer, experts).size());
    gradient.front() = 3;
    gradient.back() = 4;
    Must(trainer.Write(experts, /*gradient=*/true, gradient));
    gradient.assign(before.size(), 0);
    gradient[1] = 12;
    Must(trainer.Write("final_norm", /*gradient=*/true, gradient));
    EXPECT_EQ(Must(trainer.Update()).gradient_norm, 13);
    EXPECT_NEAR(before[1] - Read(trainer, "final_norm")[1], 12.0 / 13, 1e-6);
  });
}

TEST_P(Gathering, AStepThatIsNotFiniteOnOneRankIsSkippedOnAll) {
  options_.training.optimiser = {.bias_rate = 0.1};
  std::vector<float> unbroken;
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    TrainUntil(trainer, 1);
    if (const auto all = ReadAll(trainer); RankOf(trainer) == 0) unbroken = all;
  });
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    Must(trainer.Forward(Rows(trainer, 5)));
    Must(trainer.Backward());
    std::vector<float> gradient = Read(trainer, "layers.0.moe.w_in", /*gradient=*/true);
    gradient.back() = std::numeric_limits<float>::infinity();
    Must(trainer.Write("layers.0.moe.w_in", /*gradient=*/true, gradient));
    EXPECT_TRUE(Must(trainer.Update()).skipped);
    Must(trainer.Forward(Rows(trainer, 0)));
    Must(trainer.Backward());
    EXPECT_FALSE(Must(trainer.Update()).skipped);
    EXPECT_EQ(ReadAll(trainer), unbroken);
  });
}

TEST_P(Gathering, AFrozenParameterHasNoGradientAndNoState) {
  options_.training.frozen = {"*.router", "embedding", "*.w_in"};
  const TempDir folder;
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    const std::vector<float> router = Read(trainer, "layers.0.moe.router");
    const std::vector<double> losses = TrainUntil(trainer, 2);
    EXPECT_NEAR(losses[0], recorded_.Get<float>("qwen2_moe.losses")[0], 1e-4);
    EXPECT_EQ(Read(trainer, "layers.0.moe.router"), router);
    EXPECT_ERROR(trainer.Read("layers.0.moe.router", /*gradient=*/true, {}), "no gradient");
    Must(trainer.Save(folder / "frozen.moe"));
  });
  const Checkpoint saved = Must(OpenCheckpoint(folder / "frozen.moe"));
  EXPECT_FALSE(saved.state.contains("first_moment/layers.0.moe.router"));
  EXPECT_TRUE(saved.state.contains("first_moment/layers.0.moe.w_out"));

  options_.training.frozen = {"routers"};
  EXPECT_ERROR(Trainer::Create(model_, Open(), options_), "no parameter is named");
  options_.training.frozen = {"*"};
  EXPECT_ERROR(Trainer::Create(model_, Open(), options_), "nothing to train");
}

TEST_P(Gathering, ThePaddingTokensEmbeddingLearnsNothing) {
  const TempDir folder;
  std::filesystem::copy(Fixture("models/qwen2_moe"), folder.path());
  std::string config = ReadFile(folder / "config.json");
  config.replace(config.find("null", config.find("pad_token_id")), 4, Cat(ids_[0]));
  WriteFile(folder / "config.json", config);
  std::vector<std::vector<float>> gradients;
  for (const Checkpoint& model : {model_, Must(OpenCheckpoint(folder.path()))}) {
    OnRanks(1, model, options_, [&](Trainer& trainer) {
      Must(trainer.Forward(Rows(trainer, 0)));
      Must(trainer.Backward());
      gradients.push_back(Read(trainer, "embedding", /*gradient=*/true));
    });
  }
  ASSERT_NE(gradients.at(0), gradients.at(1));
  const int64_t hidden = model_.tensors.at("final_norm").elements();
  std::fill_n(&gradients[0][ids_[0] * hidden], hidden, 0);
  EXPECT_EQ(gradients[0], gradients[1]);
}

TEST_P(Gathering, AWrittenParameterIsUsedAtOnce) {
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    Must(trainer.Forward(Rows(trainer, 0)));
    Must(trainer.Write("final_norm", /*gradient=*/false,
                       std::vector<float>(Read(trainer, "final_norm").size())));
    EXPECT_ERROR(trainer.Backward(), "needs a forward pass");
    EXPECT_NEAR(Must(trainer.Forward(Rows(trainer, 0), /*evaluate=*/true)).cross_entropy,
                std::log(trainer.program().language.value().vocabulary), 1e-5);
  });
}

TEST_P(Gathering, BadInputOnOneRankIsRefusedOnAllAndChangesNothing) {
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    const auto refuse = [&](std::string name, std::vector<int64_t> values, const char* cause) {
      NamedViews inputs = Rows(trainer, 0, 0, 2);
      values.resize(std::max<size_t>(values.size(), Recorded::kLength));
      if (RankOf(trainer) == 1)
        inputs[std::move(name)] = {values.data(), DType::kI64, {1, std::ssize(values)}};
      EXPECT_ERROR(trainer.Forward(inputs), cause);
    };
    refuse("input_ids", {1, int64_t{1} << 32}, "token id 4294967296");
    refuse("input_ids", std::vector<int64_t>(65), "at most 64");
    refuse("targets", {-1}, "target -1");
    refuse("positions", {0, 2}, "neither begins a sequence");
    refuse("mask", std::vector<int64_t>(11), "expected int32 or int64 of the shape");
    refuse("labels", {}, "no input");
    int32_t id = 1;
    EXPECT_ERROR(trainer.Forward({{"input_ids", {&id, DType::kI32, {}}}}), "input_ids is []");
    EXPECT_ERROR(trainer.Backward(), "needs a forward pass");
    EXPECT_ERROR(trainer.Update(), "needs a backward pass");
    EXPECT_ERROR(trainer.SetOptimiser({.learning_rate = -1}), "learning_rate is -1");
    EXPECT_ERROR(trainer.SetOptimiser({.learning_rate = 1.0 + RankOf(trainer)}), "disagree");
    EXPECT_NEAR(TrainUntil(trainer, 3)[2], recorded_.Get<float>("qwen2_moe.losses")[8], 1e-4);
  });
}

MOE_RUN_ON_EACH_DEVICE(Gathering);

}  // namespace
}  // namespace moe::test
