#include <cmath>

#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

class Fp8Commands : public CommandTest {
 protected:
  Fp8Commands() { WriteFile(folder_ / "text", expected_["text"].get<std::string>()); }

  Json Score(const std::string& model, const Words& options = {}) const {
    Words words = {"perplexity", model, "--text",  "text", "--json",
                   "--device",   "cpu", "--dtype", "f32"};
    words.insert(words.end(), options.begin(), options.end());
    return JsonOutput(words);
  }
  void Import() const { Output({"import", model_, "--quantize", "fp8", "-o", "fp8.moe"}); }

  const Json expected_ = Json::parse(ReadFile(Fixture("fp8/perplexity.json")));
};

TEST_F(Fp8Commands, PerplexityIsThatOfTransformers) {
  for (const auto& [length, loss] : expected_["losses"].items()) {
    for (const char* ranks : {"1", "4"}) {
      const Json got = Score(model_, {"--length", length, "--ranks", ranks});
      EXPECT_EQ(got["tokens"], expected_["tokens"]);
      EXPECT_NEAR(got["loss"], loss, 1e-4) << length << " on " << ranks;
      EXPECT_DOUBLE_EQ(got["perplexity"], std::exp(got["loss"].get<double>()));
    }
  }
  EXPECT_THAT(
      Output({"perplexity", model_, "--text", "-", "--max-tokens", "5"}, {"A longer text."}),
      HasSubstr("over 5 tokens"));
}

TEST_F(Fp8Commands, PerplexityReadsAMarkAndCrlfAsACleanFile) {
  WriteFile(folder_ / "text", "One line.\nAnother.\n");
  const Json clean = Score(model_);
  WriteFile(folder_ / "text", "\xEF\xBB\xBFOne line.\r\nAnother.\r\n");
  EXPECT_EQ(Score(model_)["loss"], clean["loss"]);
}

TEST_F(Fp8Commands, PerplexityRefusesWhatItCannotScore) {
  ExpectFailure(Engine({"perplexity", model_, "--text", "-"}), "expected at least 2");
  ExpectFailure(Engine({"perplexity", model_, "--text", "none"}), "none");
  ExpectFailure(Engine({"perplexity", model_, "--text", "text", "--length", "99999"}),
                "the model's context length is");
}

TEST_F(Fp8Commands, AnImportedModelIsSmallerAndNearlyTheSame) {
  Import();
  EXPECT_THAT(Output({"inspect", "fp8.moe", "--verify"}),
              HasSubstr("4 tensors, fp8 (e4m3 in blocks of 128 x 128)"));
  const auto experts = [&](const std::string& model) -> int64_t {
    return JsonOutput({"inspect", model, "--json"})["memory"]["expert_weight_bytes"];
  };
  const int64_t blocks = 4 * JsonOutput({"inspect", model_, "--json"})["experts"].get<int64_t>();
  EXPECT_EQ(experts("fp8.moe"), experts(model_) / 2 + 4 * blocks);

  const double plain = Score(model_)["loss"], quantised = Score("fp8.moe")["loss"];
  EXPECT_NE(quantised, plain);
  EXPECT_NEAR(quantised, plain, 0.02);
  EXPECT_THAT(Output({"plan", "fp8.moe", "--tokens", "64", "--ranks", "2"}),
              HasSubstr("scaled_dispatch"));
  const Words generate = {"generate",     "fp8.moe", "--raw",   "-p", "It is",
                          "--max-tokens", "4",       "--ranks", "2"};
  EXPECT_FALSE(Output(generate).empty());
}

TEST_F(Fp8Commands, ImportWillNotQuantiseAFileOverItself) {
  Output({"import", model_, "-o", "plain.moe"});
  ExpectFailure(Engine({"import", "plain.moe", "--quantize", "fp8", "-o", "plain.moe"}),
                "plain.moe");
  ExpectFailure(Engine({"import", "plain.moe", "--quantize", "nf4", "-o", "other.moe"}), "nf4", 2);
}

TEST_F(Fp8Commands, AQuantisedModelExportsAndTrainsWidened) {
  Import();
  Output({"export", "fp8.moe", "-o", "widened"});
  for (const std::string model : {"fp8.moe", "widened"}) {
    Output({"train", model, "--data", "text", "--steps", "1", "--batch", "1", "--length", "16",
            "--device", "cpu", "--weights-only", "-o", model + ".trained.moe"});
  }
  EXPECT_EQ(Score("fp8.moe.trained.moe")["loss"], Score("widened.trained.moe")["loss"]);
  EXPECT_THAT(Output({"plan", "fp8.moe", "--train", "--tokens", "16"}),
              HasSubstr("grouped_weight_grad"));
}

}  // namespace
}  // namespace moe::test
