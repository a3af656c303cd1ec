// Twenty steps against transformers under PyTorch's optimisers.

#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

class Curve : public Training {
 protected:
  void Follow(const std::string& run, std::string_view family, int ranks,
              double tolerance = 1e-4) const {
    const std::vector<float> want = recorded_.Get<float>(run + ".losses");
    const TempDir folder;
    OnRanks(ranks, Family(family), options_, [&](Trainer& trainer) {
      for (int64_t step = 0; step < Recorded::kSteps; ++step) {
        const Losses losses = Must(trainer.Forward(Rows(trainer, step)));
        Must(trainer.Backward());
        const std::array got = {losses.cross_entropy, Must(trainer.Update()).gradient_norm,
                                losses.balance, losses.z};
        // A norm moves far more than a loss when rounding flips a token's experts.
        const int compared = tolerance > 1e-3 ? 1 : run == "routers" ? 4 : 2;
        for (int i = 0; i < compared; ++i) {
          EXPECT_NEAR(got[i] / want[4 * step + i], 1, tolerance)
              << run << " on " << ranks << " ranks, step " << step << ", figure " << i;
        }
      }
      Must(trainer.Save(folder / "trained.moe"));
    });
    const auto saved = std::make_shared<Checkpoint>(Must(OpenCheckpoint(folder / "trained.moe")));
    const Tensor row{const_cast<int32_t*>(ids_.data()), DType::kI32, {Recorded::kLength}};
    const NamedResults results =
        Must(RunModel(Must(Model::Load(saved, Open())), {{"input_ids", row}}));
    const std::vector<float> logits = ElementsOf<float>(results.at("logits").bytes);
    const std::vector<float> last = recorded_.Get<float>(run + ".logits");
    EXPECT_LT(RelativeError(std::span(logits).last(last.size()), last), 10 * tolerance) << run;
  }
};

TEST_P(Curve, OfEachFamilyFollowsTransformers) {
  for (const char* family : {"deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "granitemoe",
                             "llama", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"})
    Follow(family, family, 1);
}

TEST_P(Curve, IsTheSameOnAnyNumberOfRanks) {
  for (const int ranks : {2, 3, 4}) Follow("qwen2_moe", "qwen2_moe", ranks);
  Follow("granitemoe", "granitemoe", 5);  // One rank has no rows, and the head is tied.
  Follow("llama", "llama", 2);
  Follow("gpt_oss", "gpt_oss", 3);
  Follow("deepseek_v3", "deepseek_v3", 2);
}

TEST_P(Curve, IsTheSameUnderEverySchedule) {
  for (const Keeping keeping : {Keeping::kTokens, Keeping::kProducts}) {
    keeping_ = keeping;
    for (const Overlap overlap : {Overlap{.enabled = false}, {.chunks = 2}}) {
      target_.overlap = overlap;
      Follow("qwen3_moe", "qwen3_moe", 2);
      if (overlap.enabled) Follow("gpt_oss", "gpt_oss", 2);
    }
  }
}

TEST_P(Curve, IsTheSameWithRecomputation) {
  options_.training.recompute = true;
  Follow("olmoe", "olmoe", 1);
  Follow("deepseek_v2", "deepseek_v2", 1);
  target_.overlap = {.chunks = 2};
  Follow("qwen2_moe", "qwen2_moe", 2);
}

TEST_P(Curve, OfSgdFollowsPyTorch) {
  OptimiserConfig& optimiser = options_.training.optimiser;
  optimiser.sgd = true;
  optimiser.learning_rate = 0.05;
  optimiser.momentum = 0.8;
  for (const int ranks : {1, 2}) Follow("sgd", "mixtral", ranks);
}

TEST_P(Curve, WithTheRoutersLossesFollowsPyTorch) {
  options_.training.optimiser.balance_loss = 0.3;
  options_.training.optimiser.z_loss = 0.05;
  for (const int ranks : {1, 3}) Follow("routers", "olmoe", ranks);
}

TEST_P(Curve, InBf16TracksThatInF32) {
  target_.dtype = DType::kBF16;
  for (const int ranks : {1, 2}) Follow("granitemoe", "granitemoe", ranks, 2e-2);
  Follow("gpt_oss", "gpt_oss", 1, 2e-2);
}

MOE_RUN_ON_EACH_DEVICE(Curve);

}  // namespace
}  // namespace moe::test
