#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

class PackedCommands : public CommandTest {
 protected:
  // The usual model's rows are not whole groups, so a wider one is made.
  PackedCommands() {
    WriteFile(folder_ / "text",
              "It is a truth that a few words make a text, and these are enough.\n");
    Train(Patched("wide", "config.json", {{"hidden_size", 128}}) + "/config.json", "plain.moe");
  }

  void Train(const std::string& model, const std::string& output) const {
    Output({"train", model, "-o", output, "--data", "text", "--weights-only", "--device", "cpu",
            "--steps", "1", "--length", "16", "--batch", "1"});
  }
  double Loss(const std::string& model, const std::string& ranks = "1") const {
    return JsonOutput({"perplexity", model, "--text", "text", "--json", "--device", "cpu",
                       "--ranks", ranks})["loss"];
  }
  int64_t ExpertBytes(const std::string& model) const {
    return JsonOutput({"inspect", model, "--json"})["memory"]["expert_weight_bytes"];
  }
};

TEST_F(PackedCommands, AnImportedModelIsSmallerAndNearlyTheSame) {
  const double plain = Loss("plain.moe");
  const int64_t groups = ExpertBytes("plain.moe") / 64;
  for (const auto& [scheme, bytes] : {std::pair("int8", 34), {"mxfp4", 17}, {"int4", 18}}) {
    Output({"import", "plain.moe", "--quantize", scheme, "-o", "packed.moe"});
    EXPECT_THAT(Output({"inspect", "packed.moe", "--verify"}),
                HasSubstr(std::string("4 tensors, ") + scheme + " (u8 in blocks of 1 x 32)"));
    EXPECT_EQ(ExpertBytes("packed.moe"), groups * bytes);
    EXPECT_NEAR(Loss("packed.moe"), plain, 0.02) << scheme;
  }
  EXPECT_NEAR(Loss("packed.moe", "3"), Loss("packed.moe"), 0.01);
  EXPECT_THAT(Output({"plan", "packed.moe", "--tokens", "64", "--ranks", "2", "--device", "cpu"}),
              HasSubstr("packed_swiglu"));
}

TEST_F(PackedCommands, APackedModelExportsAndTrainsWidened) {
  Output({"import", "plain.moe", "--quantize", "int4", "-o", "int4.moe"});
  Output({"export", "int4.moe", "-o", "widened"});
  Train("int4.moe", "first.moe");
  Train("widened", "second.moe");
  EXPECT_EQ(Loss("first.moe"), Loss("second.moe"));
  EXPECT_LT(Loss("first.moe"), Loss("int4.moe"));
  EXPECT_EQ(ExpertBytes("first.moe"), ExpertBytes("plain.moe"));
}

TEST_F(PackedCommands, ImportNamesATensorThatCannotBePacked) {
  ExpectFailure(Engine({"import", model_, "--quantize", "int4", "-o", "int4.moe"}),
                "layers.0.moe.w_in: weights are");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "int4.moe"));
}

}  // namespace
}  // namespace moe::test
