// Checkpoints of training.

#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

class Saving : public Training {
 protected:
  Saving() { options_.training.optimiser.bias_rate = 0.01; }

  // Trains `model` up to `steps`, and saves it as `name`.
  Checkpoint Train(int ranks, const Checkpoint& model, int64_t steps, std::string_view name,
                   bool resume = false) const {
    const TrainerOptions resumed = {{.max_tokens = options_.training.max_tokens}, true, true};
    OnRanks(ranks, model, resume ? resumed : options_, [&](Trainer& trainer) {
      EXPECT_EQ(trainer.record().note, resume ? "a note" : "");
      TrainUntil(trainer, steps);
      Must(trainer.Save(folder_ / name, "a note"));
    });
    return Must(OpenCheckpoint(folder_ / name));
  }

  static std::vector<float> ElementsIn(const Checkpoint& checkpoint) {
    std::vector<float> all;
    for (const auto* tensors : {&checkpoint.tensors, &checkpoint.state}) {
      for (const auto& [name, tensor] : *tensors) {
        std::ranges::copy(ElementsOf<float>(tensor.pieces.at(0).bytes), std::back_inserter(all));
      }
    }
    return all;
  }

  const Checkpoint model_ = Family("qwen3_moe");
  const TempDir folder_;
};

TEST_P(Saving, TenStepsEqualFiveAndFiveBitForBit) {
  for (const auto& [ranks, dtype] :
       {std::pair(1, DType::kF32), {1, DType::kBF16}, {2, DType::kBF16}}) {
    target_.dtype = dtype;
    Train(ranks, model_, 10, "ten.moe");
    Train(ranks, Train(ranks, model_, 5, "five.moe"), 10, "five.moe", /*resume=*/true);
    EXPECT_TRUE(ReadFile(folder_ / "ten.moe") == ReadFile(folder_ / "five.moe")) << ranks << dtype;
  }
}

TEST_P(Saving, ARunGoesOnWithAnyRanksAndPlacement) {
  const Checkpoint five = Train(2, model_, 5, "five.moe");
  const std::vector<float> ten = ElementsIn(Train(2, five, 10, "ten.moe", /*resume=*/true));
  const int64_t experts = Must(LanguageInfo::Of(model_)).experts;
  for (const int ranks : {1, 4, 3}) {
    // On three ranks, out of order and with none on rank 1.
    for (int expert = 0; ranks == 3 && expert < experts; ++expert)
      target_.expert_ranks.push_back(expert % 3 == 1 ? 0 : 2);
    Train(ranks, five, 5, "same.moe", /*resume=*/true);
    EXPECT_TRUE(ReadFile(folder_ / "same.moe") == ReadFile(folder_ / "five.moe")) << ranks;
    EXPECT_LT(RelativeError(ElementsIn(Train(ranks, five, 10, "other.moe", /*resume=*/true)), ten),
              1e-5)
        << ranks;
  }
}

TEST_P(Saving, AFailedSaveFailsOnAllRanksAndTrainingGoesOn) {
  OnRanks(2, model_, options_, [&](Trainer& trainer) {
    EXPECT_ERROR(trainer.Save(folder_ / "no" / "such.moe"), "such.moe");
    EXPECT_NEAR(TrainUntil(trainer, 1)[0], recorded_.Get<float>("qwen3_moe.losses")[0], 1e-4);
  });
}

TEST_P(Saving, WhatCannotBeResumedIsRefusedWithTheCause) {
  target_.dtype = DType::kBF16;
  OnRanks(1, model_, options_, [&](Trainer& trainer) {
    Must(trainer.Save(folder_ / "weights.moe", {}, /*weights_only=*/true));
  });
  const Checkpoint weights = Must(OpenCheckpoint(folder_ / "weights.moe"));
  EXPECT_EQ(weights.tensors.at("embedding").dtype(), DType::kBF16);
  EXPECT_ERROR(Trainer::Create(weights, Open(), {.resume = true}), "only weights");

  Checkpoint saved = Train(1, model_, 1, "one.moe");
  EXPECT_ERROR(Trainer::Create(saved, Open(), {{.optimiser = {.sgd = true}}, true}),
               "begun with AdamW");
  ++saved.state.at("second_moment/embedding").hash.value();
  EXPECT_ERROR(Trainer::Create(saved, Open(), {.resume = true}), "second_moment/embedding");
}

MOE_RUN_ON_EACH_DEVICE(Saving);

}  // namespace
}  // namespace moe::test
