// Training with the experts' products in FP8.

#include <limits>
#include <random>

#include "graph/builder.h"
#include "tests/engine/train/fp8_reference.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

using enum Fp8Recipe;
using testing::Each;
using testing::ElementsAreArray;

constexpr std::array kRecipes = {kCurrent, kDelayed, kBlock};
constexpr int64_t kLayerExperts = Fp8LayerData::kExperts, kLayerTopK = Fp8LayerData::kTopK;
constexpr int64_t kUpdateLength = Fp8LayerData::kSlots * kLayerExperts;

// Expert 0 gets every token, and expert 3 none. Rows and experts differ in size, so that a scale
// that is taken from the wrong one shows.
Fp8LayerData RandomLayer(int64_t tokens, int64_t hidden, int64_t width) {
  std::mt19937 random(tokens);
  const auto draw = [&](int64_t parts, int64_t each, float size) {
    std::vector<float> all;
    for (int64_t i = 0; i < parts * each; ++i) {
      const float unit = static_cast<float>(random() % 20001) / 10000 - 1;
      all.push_back(unit * size * static_cast<float>(1 + i / each % 3));
    }
    return all;
  };
  Fp8LayerData data{.tokens = tokens, .hidden = hidden, .width = width};
  for (int32_t token = 0; token < tokens; ++token) {
    data.ids.insert(data.ids.end(), {token % 8 == 0 ? 2 : 1, 0});
  }
  data.x = draw(tokens, hidden, 1);
  data.mixing = draw(tokens, kLayerTopK, 0.3F);
  data.dy = draw(tokens, hidden, 1e-4F);
  data.w_in = draw(kLayerExperts, 2 * width * hidden, 0.1F);
  data.w_out = draw(kLayerExperts, hidden * width, 0.1F);
  return data;
}

Fp8LayerData Scaled(Fp8LayerData data, float x_factor, float dy_factor) {
  for (float& x : data.x) x *= x_factor;
  for (float& dy : data.dy) dy *= dy_factor;
  return data;
}

// The experts of a layer, with the routing as inputs, so that no tie can fall another way.
Checkpoint LayerOf(const Fp8LayerData& data) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, data.hidden}, Symbol::kTokens});
  const ValueId ids = b.Input("ids", {DType::kI32, {1, kLayerTopK}, Symbol::kTokens});
  const ValueId mixing = b.Input("mixing", {DType::kF32, {1, kLayerTopK}, Symbol::kTokens});
  const ValueId w_in = b.Parameter("w_in", {kLayerExperts, 2 * data.width, data.hidden});
  const ValueId w_out = b.Parameter("w_out", {kLayerExperts, data.hidden, data.width});
  const auto routing = b.ApplyAll("ep_prepare", {ids}, {{"experts", kLayerExperts}});
  ValueId rows = b.Apply("ep_dispatch", {x, routing[0], routing[1], routing[2]});
  rows = b.Apply("swiglu", {b.Apply("grouped_gemm", {rows, w_in, routing[0]})});
  rows = b.Apply("grouped_gemm", {rows, w_out, routing[0]});
  b.Output("y", b.Apply("ep_combine", {rows, mixing, routing[2]}));
  return {.graph = Must(std::move(b).Finish()),
          .tensors = {{"w_in", Borrowed(data.w_in)}, {"w_out", Borrowed(data.w_out)}}};
}

std::vector<float> HistoryIn(const Checkpoint& checkpoint) {
  const auto found = checkpoint.blobs.find(kAmaxHistoryBlob);
  if (found == checkpoint.blobs.end()) return {};
  return ElementsOf<float>(std::as_bytes(std::span(found->second.bytes)));
}

class Fp8Layer : public Training {
 protected:
  // The weights stay as they are.
  Fp8Layer() {
    options_ = {{.optimiser = {.sgd = true, .learning_rate = 0}, .input_gradients = true}};
  }

  bool on_gpu() const { return GetParam() != std::string("cpu"); }
  bool bf16() const { return target_.dtype == DType::kBF16; }
  // Where sums differ in their last bits, some of the values that follow round another way.
  double Tolerance() const { return bf16() || on_gpu() ? 0.015 : 0.002; }

  void OnLayer(int ranks, const Fp8LayerData& data, const Body& body) {
    options_.training.max_tokens = CeilDiv(data.tokens, ranks);
    OnRanks(ranks, LayerOf(data), options_, body);
  }

  // The rank's share of the tokens of `all`.
  template <typename T>
  static Tensor Share(const Trainer& trainer, const Fp8LayerData& data, const std::vector<T>& all) {
    const int64_t ranks = trainer.program().ranks, columns = std::ssize(all) / data.tokens;
    const int64_t begin = data.tokens * RankOf(trainer) / ranks;
    const int64_t end = data.tokens * (RankOf(trainer) + 1) / ranks;
    return {const_cast<T*>(all.data()) + begin * columns,
            std::is_integral_v<T> ? DType::kI32 : DType::kF32,
            {end - begin, columns}};
  }

  static void Forward(Trainer& trainer, const Fp8LayerData& data, bool evaluate = false) {
    Must(trainer.Forward({{"x", Share(trainer, data, data.x)},
                          {"ids", Share(trainer, data, data.ids)},
                          {"mixing", Share(trainer, data, data.mixing)}},
                         evaluate));
  }
  static void Pass(Trainer& trainer, const Fp8LayerData& data) {
    Forward(trainer, data);
    Must(trainer.Backward({{"y", Share(trainer, data, data.dy)}}));
  }

  // Of each result of the last pass.
  static std::map<std::string, double> Errors(Trainer& trainer, const Fp8LayerData& data,
                                              const Fp8LayerResults& wanted) {
    const NamedResults outputs = Must(trainer.Outputs());
    std::map<std::string, double> errors;
    for (const auto& [name, want] : wanted) {
      if (const auto found = outputs.find(name); found != outputs.end()) {
        const Tensor share = Share(trainer, data, want);
        errors[name] = RelativeError(
            ElementsOf<float>(found->second.bytes),
            {static_cast<const float*>(share.data), static_cast<size_t>(share.dims.Count())});
      } else {
        errors[name] = RelativeError(Read(trainer, name.substr(5), /*gradient=*/true), want);
      }
    }
    return errors;
  }
  static auto AllBelow(double limit) { return Each(testing::Pair(testing::_, testing::Lt(limit))); }

  // Collective. Only rank 0 gets it.
  std::vector<float> SavedHistory(Trainer& trainer) const {
    Must(trainer.Save(folder_ / "layer.moe"));
    if (RankOf(trainer) > 0) return {};
    return HistoryIn(Must(OpenCheckpoint(folder_ / "layer.moe")));
  }

  const TempDir folder_;
};

TEST_P(Fp8Layer, EachRecipeGivesWhatFloat64DoesWithTheSameRounding) {
  // Each axis has two blocks in some product. Tuned kernels want whole ones.
  const Fp8LayerData data = on_gpu() ? RandomLayer(300, 256, 128) : RandomLayer(136, 136, 68);
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    target_.dtype = dtype;
    const Fp8LayerResults exact = Fp8Reference(data, kNone, bf16()).results();
    for (const Fp8Recipe recipe : kRecipes) {
      SCOPED_TRACE(Cat(NameOf(recipe), " in ", dtype));
      options_.training.fp8 = recipe;
      const Fp8LayerResults wanted = Fp8Reference(data, recipe, bf16()).results();
      OnLayer(1, data, [&](Trainer& trainer) {
        Pass(trainer, data);
        EXPECT_THAT(Errors(trainer, data, wanted), AllBelow(Tolerance()))
            << NameOf(recipe) << dtype;
        for (const auto& [name, error] : Errors(trainer, data, exact)) {
          EXPECT_THAT(error, testing::AllOf(testing::Gt(0.03), testing::Lt(0.13))) << name;
        }
        const std::vector<float> trained = ElementsOf<float>(Must(trainer.Outputs()).at("y").bytes);
        Forward(trainer, data, /*evaluate=*/true);
        EXPECT_LT(RelativeError(ElementsOf<float>(Must(trainer.Outputs()).at("y").bytes), trained),
                  Tolerance());
      });
    }
  }
}

TEST_P(Fp8Layer, DelayedScalesAreThoseOfTheLastUpdates) {
  options_.training.fp8 = kDelayed;
  options_.training.amax_history = 2;
  const Fp8LayerData first = RandomLayer(48, 32, 16);
  OnLayer(1, first, [&](Trainer& trainer) {
    std::vector<float> history;
    // The second step saturates, and the fifth has forgotten it.
    for (const float factor : {1.0F, 2.7F, 0.37F, 0.53F, 0.61F}) {
      std::vector<float> past(kUpdateLength);
      for (size_t i = 0; i < history.size(); ++i) {
        past[i % kUpdateLength] = std::max(past[i % kUpdateLength], history[i]);
      }
      const Fp8LayerData data = Scaled(first, factor, factor);
      const Fp8Reference reference(data, kDelayed, /*bf16=*/false, past);
      Pass(trainer, data);
      EXPECT_THAT(Errors(trainer, data, reference.results()), AllBelow(Tolerance())) << factor;
      Must(trainer.Update());

      std::vector<float> wanted(history.end() - (history.empty() ? 0 : kUpdateLength),
                                history.end());
      wanted.insert(wanted.end(), reference.amax().begin(), reference.amax().end());
      history = SavedHistory(trainer);
      ASSERT_EQ(history.size(), wanted.size());
      for (size_t i = 0; i < wanted.size(); ++i) {
        EXPECT_NEAR(history[i], wanted[i], Tolerance() * wanted[i]) << factor << " " << i;
      }
    }
  });
}

TEST_P(Fp8Layer, OnlyTheGradientsOfAnUpdateEnterTheHistory) {
  options_.training.fp8 = kDelayed;
  const Fp8LayerData data = RandomLayer(48, 32, 16);
  const Fp8LayerData smaller = Scaled(data, 0.5F, 2), larger = Scaled(data, 8, 8);
  std::vector<float> wanted;
  OnLayer(1, data, [&](Trainer& trainer) {
    Pass(trainer, data);
    Pass(trainer, smaller);
    Must(trainer.Update());
    wanted = SavedHistory(trainer);
  });
  ASSERT_EQ(wanted.size(), kUpdateLength);
  // Of expert 0: the input of the first product, and the gradient of the second.
  const auto magnitude = [](float value) { return std::abs(value); };
  EXPECT_EQ(wanted[0], magnitude(std::ranges::max(data.x, {}, magnitude)));
  EXPECT_EQ(wanted[4 * kLayerExperts], magnitude(std::ranges::max(smaller.dy, {}, magnitude)));

  OnLayer(1, data, [&](Trainer& trainer) {
    Pass(trainer, larger);
    Must(trainer.ClearGradients());
    Pass(trainer, Scaled(data, 8, std::numeric_limits<float>::quiet_NaN()));
    EXPECT_TRUE(Must(trainer.Update()).skipped);
    Pass(trainer, smaller);
    Forward(trainer, larger, /*evaluate=*/true);
    Forward(trainer, larger);
    Pass(trainer, data);
    Must(trainer.Update());
    EXPECT_THAT(SavedHistory(trainer), ElementsAreArray(wanted));
  });
}

// Rank 0 gets more rows than Keeping::kProducts has room for.
TEST_P(Fp8Layer, SeveralRanksGiveWhatOneDoes) {
  const Fp8LayerData data = RandomLayer(96, 32, 16);
  for (const Fp8Recipe recipe : kRecipes) {
    options_.training.fp8 = recipe;
    const Fp8Reference reference(data, recipe, /*bf16=*/false);
    for (const auto& [ranks, keeping] : {std::pair(2, Keeping::kProducts), {3, Keeping::kTokens}}) {
      keeping_ = keeping;
      target_.overlap.chunks = 1;
      target_.expert_ranks = ranks == 3 ? std::vector{2, 0, 2, 0} : std::vector<int32_t>{};
      OnLayer(ranks, data, [&](Trainer& trainer) {
        Pass(trainer, data);
        EXPECT_THAT(Errors(trainer, data, reference.results()), AllBelow(Tolerance()))
            << NameOf(recipe) << " on " << trainer.program().ranks;
        Must(trainer.Update());
        const std::vector<float> history = SavedHistory(trainer);
        if (recipe != kDelayed || RankOf(trainer) > 0) return;
        EXPECT_LT(RelativeError(history, reference.amax()), Tolerance());
      });
    }
  }
}

TEST_P(Fp8Layer, ChunksShareTheDelayedScalesAndHaveTheirOwnOtherwise) {
  const Fp8LayerData data = RandomLayer(96, 32, 16);
  const Fp8LayerResults exact = Fp8Reference(data, kNone, /*bf16=*/false).results();
  target_.overlap.chunks = 2;
  for (const Fp8Recipe recipe : kRecipes) {
    options_.training.fp8 = recipe;
    for (const Keeping keeping : {Keeping::kProducts, Keeping::kTokens}) {
      keeping_ = keeping;
      std::vector<float> past;
      OnLayer(2, data, [&](Trainer& trainer) {
        EXPECT_EQ(trainer.machine().plan(TrainingMachine::Routine::kStep).chunks, 2);
        Pass(trainer, data);
        EXPECT_THAT(Errors(trainer, data, exact), AllBelow(0.13)) << NameOf(recipe);
        if (recipe != kDelayed) return;
        Must(trainer.Update());
        if (auto history = SavedHistory(trainer); RankOf(trainer) == 0) past = std::move(history);
        // The pass is collective, so no rank reads `past` before rank 0 has written it.
        Pass(trainer, data);
        const Fp8Reference reference(data, recipe, /*bf16=*/false, past);
        EXPECT_THAT(Errors(trainer, data, reference.results()), AllBelow(Tolerance()));
        EXPECT_THAT(std::span(past).first(kLayerExperts),
                    ElementsAreArray(std::span(reference.amax()).first(kLayerExperts)));
      });
    }
  }
}

TEST_P(Fp8Layer, WildGradientsLeaveTheScalesFinite) {
  const Fp8LayerData data = RandomLayer(48, 32, 16);
  const auto finite = Each(testing::Truly([](float value) { return std::isfinite(value); }));
  options_.training.amax_history = 1;
  for (const Fp8Recipe recipe : kRecipes) {
    options_.training.fp8 = recipe;
    const Fp8LayerResults wanted = Fp8Reference(data, recipe, /*bf16=*/false).results();
    OnLayer(1, data, [&](Trainer& trainer) {
      const auto step = [&](const Fp8LayerData& batch) {
        Pass(trainer, batch);
        const std::vector<float> gradients = ReadAll(trainer, /*gradient=*/true);
        return std::pair(gradients, Must(trainer.Update()).skipped);
      };
      EXPECT_THAT(step(Scaled(data, 1, 0)), testing::Pair(Each(0), false));
      // Their squares overflow in the norm.
      EXPECT_THAT(step(Scaled(data, 1, 1e35F)), testing::Pair(finite, true));
      EXPECT_THAT(step(Scaled(data, 1, 1e18F)), testing::Pair(finite, false));
      EXPECT_THAT(SavedHistory(trainer), finite);
      EXPECT_THAT(step(Scaled(data, 0, 1e-35F)), testing::Pair(Each(0), false));
      Fp8LayerData wild = data;
      wild.dy[0] = std::numeric_limits<float>::infinity();
      EXPECT_THAT(step(wild), testing::Pair(finite, false));
      EXPECT_THAT(SavedHistory(trainer), finite);
      wild.dy[0] = std::numeric_limits<float>::quiet_NaN();
      EXPECT_TRUE(step(wild).second);

      step(Scaled(data, 0, 0));
      Pass(trainer, data);
      EXPECT_THAT(Errors(trainer, data, wanted), AllBelow(Tolerance())) << NameOf(recipe);
    });
  }
}

MOE_RUN_ON_EACH_DEVICE(Fp8Layer);

class Fp8Model : public Training {
 protected:
  Fp8Model() { options_.training.amax_history = 3; }

  // Trains `model` up to `steps`, and saves it as `name`.
  Checkpoint Train(int ranks, const Checkpoint& model, int64_t steps, std::string_view name) {
    options_.resume = model.metadata.contains("training.steps");
    OnRanks(ranks, model, options_, [&](Trainer& trainer) {
      TrainUntil(trainer, steps);
      Must(trainer.Save(folder_ / name));
    });
    return Must(OpenCheckpoint(folder_ / name));
  }

  const Checkpoint model_ = Family("qwen3_moe");
  const TempDir folder_;
};

TEST_P(Fp8Model, RecomputingChangesNothingAndTheCurveStaysNearThatOfTransformers) {
  constexpr int64_t kSteps = 4;
  const std::vector<float> recorded = recorded_.Get<float>("qwen3_moe.losses");
  for (const Fp8Recipe recipe : kRecipes) {
    options_.training.fp8 = recipe;
    std::array<std::vector<double>, 2> curves;
    for (const bool recompute : {false, true}) {
      options_.training.recompute = recompute;
      OnRanks(1, model_, options_,
              [&](Trainer& trainer) { curves[recompute ? 1 : 0] = TrainUntil(trainer, kSteps); });
    }
    EXPECT_THAT(curves[1], testing::Pointwise(testing::DoubleNear(1e-3), curves[0]));
    for (int64_t step = 0; step < kSteps; ++step) {
      EXPECT_NEAR(curves[0].at(step), recorded[4 * step], 0.02 * recorded[4 * step]);
    }
  }
}

TEST_P(Fp8Model, TenStepsEqualFiveAndFiveBitForBit) {
  target_.dtype = DType::kBF16;
  for (const auto& [ranks, recipe] : {std::pair(1, kDelayed), {2, kDelayed}, {1, kBlock}}) {
    options_.training.fp8 = recipe;
    Train(ranks, model_, 10, "ten.moe");
    Train(ranks, Train(ranks, model_, 5, "five.moe"), 10, "five.moe");
    EXPECT_TRUE(ReadFile(folder_ / "ten.moe") == ReadFile(folder_ / "five.moe"))
        << NameOf(recipe) << " on " << ranks;
  }
}

TEST_P(Fp8Model, ARunGoesOnWithOtherRanksAnotherLengthOrAnotherRecipe) {
  options_.training.fp8 = kDelayed;
  const Checkpoint saved = Train(2, model_, 3, "saved.moe");
  const std::vector<float> history = HistoryIn(saved);
  const int64_t each = std::ssize(history) / 3;
  EXPECT_EQ(HistoryIn(Train(3, saved, 3, "other.moe")), history);
  EXPECT_LT(RelativeError(HistoryIn(Train(1, saved, 4, "one.moe")),
                          HistoryIn(Train(2, saved, 4, "two.moe"))),
            0.01);

  options_.training.amax_history = 1;
  EXPECT_THAT(HistoryIn(Train(1, saved, 3, "other.moe")),
              ElementsAreArray(std::span(history).last(each)));

  options_.training.fp8 = kBlock;
  const Checkpoint without = Train(1, saved, 4, "block.moe");
  EXPECT_FALSE(without.blobs.contains(kAmaxHistoryBlob));
  options_.training.fp8 = kDelayed;
  options_.training.amax_history = 3;
  EXPECT_EQ(std::ssize(HistoryIn(Train(1, without, 5, "other.moe"))), each);
}

TEST_P(Fp8Model, FrozenExpertsStillPassGradientsOn) {
  options_.training.fp8 = kDelayed;
  std::vector<float> wanted;
  const auto gradient = [&](Trainer& trainer) {
    Must(trainer.Forward(Rows(trainer, 0)));
    Must(trainer.Backward());
    return Read(trainer, "embedding", /*gradient=*/true);
  };
  OnRanks(1, model_, options_, [&](Trainer& trainer) { wanted = gradient(trainer); });
  options_.training.frozen = {"*.w_in", "*.w_out"};
  OnRanks(1, model_, options_,
          [&](Trainer& trainer) { EXPECT_LT(RelativeError(gradient(trainer), wanted), 1e-5); });
}

TEST_P(Fp8Model, WhatCannotBeDoneIsRefusedWithTheCause) {
  options_.training.fp8 = kDelayed;
  Checkpoint saved = Train(1, model_, 1, "one.moe");
  options_.resume = true;
  std::string history(saved.blobs.at(kAmaxHistoryBlob).bytes);
  saved.blobs[kAmaxHistoryBlob] = {std::string_view(history).substr(4)};
  EXPECT_ERROR(Trainer::Create(saved, Open(), options_), "for each update");
  std::ranges::fill(history, '\xFF');
  saved.blobs[kAmaxHistoryBlob] = {history};
  EXPECT_ERROR(Trainer::Create(saved, Open(), options_), "amax history holds");
  EXPECT_ERROR(Trainer::Create(model_, Open(), {{.fp8 = kDelayed, .amax_history = 1025}}),
               "amax_history is 1025");

  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, 2}, Symbol::kTokens});
  b.Output("y", b.Apply("linear", {x, b.Parameter("w", {1, 2})}));
  const std::vector<float> w = {2, 3};
  const Checkpoint line{.graph = Must(std::move(b).Finish()), .tensors = {{"w", Borrowed(w)}}};
  EXPECT_ERROR(Trainer::Create(line, Open(), {{.fp8 = kBlock}}), "the model has none");
}

MOE_RUN_ON_EACH_DEVICE(Fp8Model);

}  // namespace
}  // namespace moe::test
