#include "tests/apps/command.h"
#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

using experimental::ReadSafetensors;
using experimental::WriteSafetensors;
using ToolCommands = CommandTest;

TEST_F(ToolCommands, EveryFamilyImportsAndRunsAsInTransformers) {
  for (const std::string family :
       {"deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "granitemoe", "llama", "mixtral",
        "olmoe", "qwen2_moe", "qwen3_moe"}) {
    SCOPED_TRACE(family);
    const auto source = Fixture("models/" + family);
    const Tensors expected = ReadSafetensors(source / "expected.safetensors").value();
    WriteSafetensors(folder_ / "in", {{"input_ids", *expected.Find("input_ids")}}).value();
    EXPECT_EQ(Output({"import", source, "-o", "model.moe"}), "");
    EXPECT_EQ(JsonOutput({"inspect", "model.moe", "--verify", "--json"})["family"], family);
    Output({"run", "model.moe", "--input", "in", "--output", "out", "--dtype", "f32"});
    const Tensors got = ReadSafetensors(folder_ / "out").value();
    EXPECT_LT(RelativeError(got.Find("logits")->values<float>(),
                            expected.Find("logits")->values<float>()),
              1e-4);
  }
}

TEST_F(ToolCommands, RunTakesOnlyAMaskOfOnes) {
  const std::array<int64_t, 3> ids = {5, 6, 7};
  std::array<int64_t, 3> mask = {1, 1, 1};
  const auto run = [&] {
    WriteSafetensors(folder_ / "in", {{"input_ids", {ids.data(), kInt64, {1, 3}}},
                                      {"attention_mask", {mask.data(), kInt64, {1, 3}}}})
        .value();
    return Engine({"run", model_, "--input", "in", "--output", "out"});
  };
  EXPECT_EQ(run().status, 0);
  mask[0] = 0;
  ExpectFailure(run(), "attention_mask");
}

TEST_F(ToolCommands, RunReplaysTheRoutingThatItIsGiven) {
  const std::array<int32_t, 2> ids = {5, 6};
  const Tokens forced = {4, 3, 4, 3, 4, 3, 4, 3};
  WriteSafetensors(folder_ / "in", {{"input_ids", {ids.data(), kInt32, {1, 2}}}}).value();
  WriteSafetensors(folder_ / "forced", {{"routing", {forced.data(), kInt32, {1, 2, 2, 2}}}})
      .value();
  Output({"run", model_, "-i", "in", "-o", "own", "--record-routing"});
  Output({"run", model_, "-i", "in", "-o", "same", "--record-routing", "--replay-routing", "own"});
  Output(
      {"run", model_, "-i", "in", "-o", "new", "--record-routing", "--replay-routing", "forced"});
  EXPECT_EQ(ReadFile(folder_ / "same"), ReadFile(folder_ / "own"));
  EXPECT_NE(ReadFile(folder_ / "new"), ReadFile(folder_ / "own"));
  const Tensors replayed = ReadSafetensors(folder_ / "new").value();
  EXPECT_TRUE(std::ranges::equal(replayed.Find("routing")->values<int32_t>(), forced));
  ExpectFailure(Engine({"run", model_, "-i", "in", "-o", "x", "--replay-routing", "in"}),
                "routing");
}

TEST_F(ToolCommands, InspectShowsSizesAndTheGraph) {
  const Json model = JsonOutput({"inspect", model_, "--json", "--device", "cpu"});
  EXPECT_EQ(model["ops"]["ep_dispatch"], 2);
  EXPECT_EQ(model["nodes"][0]["op"], "embedding");
  // Layers x experts x matrices x hidden x width x bf16, and layers x (key, value) x head x bf16.
  EXPECT_EQ(model["memory"]["expert_weight_bytes"], 2 * 5 * 3 * 48 * 32 * 2);
  EXPECT_EQ(model["memory"]["cache_bytes_per_token"], 2 * 2 * 16 * 2);
  EXPECT_EQ(JsonOutput({"inspect", model_ + "/config.json", "--json"})["parameters"],
            model["parameters"]);
  EXPECT_THAT(Output({"inspect", model_}), testing::ContainsRegex("grouped_gemm +4"));
  EXPECT_THAT(Output({"inspect", model_, "--graph"}), testing::HasSubstr(" = ep_combine("));
  EXPECT_THAT(Output({"inspect", model_, "--dot"}), testing::StartsWith("digraph"));
}

TEST_F(ToolCommands, PlanListsStepsWithinItsArena) {
  const Json plan =
      JsonOutput({"plan", model_, "--tokens", "100", "--kernels", "portable", "--json"});
  EXPECT_EQ(plan["tokens"], 100);
  Words ops;
  for (const Json& step : plan["steps"]) {
    ops.push_back(step["op"]);
    EXPECT_EQ(step["stream"], "compute");
    for (const Json& output : step["outputs"]) {
      if (output["offset"].is_null()) continue;
      EXPECT_LE(output["offset"].get<int>() + output["bytes"].get<int>(), plan["arena_bytes"]);
    }
  }
  EXPECT_THAT(ops,
              testing::IsSupersetOf({"ep_prepare", "ep_dispatch", "grouped_gemm", "ep_combine"}));
  EXPECT_THAT(Output({"plan", model_, "--tokens", "4", "--decode"}),
              testing::HasSubstr("paged_attention"));
}

TEST_F(ToolCommands, BenchLayerCountsTheLeastWork) {
  const Json report = JsonOutput({"bench", "layer", "--hidden=64", "--width=32", "--experts=8",
                                  "--top-k=2", "--tokens=1,200", "--steps", "--json"});
  ASSERT_EQ(report["results"].size(), 2);
  const Json& one = report["results"][0];
  EXPECT_EQ(one["touched_experts"], 2);
  EXPECT_EQ(one["flops"], 2 * 3 * 64 * 32 * 2);
  EXPECT_EQ(one["bytes"], 2 * (2 * 3 * 64 * 32 + (2 + 8) * 64));
  EXPECT_GT(one["us"], 0);
  EXPECT_GT(one["floor_us"], 0);
  EXPECT_GT(one["steps"][0]["us"], 0);
  EXPECT_EQ(report["results"][1]["touched_experts"], 8);
}

TEST_F(ToolCommands, BenchLayerCountsCodesAndScales) {
  const Json report =
      JsonOutput({"bench", "layer", "--hidden=64", "--width=32", "--experts=8", "--top-k=2",
                  "--tokens=1", "--quantize=mxfp4", "--steps", "--json"});
  EXPECT_EQ(report["quantisation"], "mxfp4");
  const Json& one = report["results"][0];
  EXPECT_EQ(one["bytes"], 2 * 3 * 64 * 17 + 2 * (2 + 8) * 64);  // 17 bytes hold 32 weights.
  EXPECT_THAT(one["steps"].dump(), testing::HasSubstr("packed_"));
  ExpectFailure(Engine({"bench", "layer", "--fp8", "--quantize=int4"}), "excludes", 2);
}

TEST_F(ToolCommands, BenchModelTakesABareConfig) {
  const Json report = JsonOutput({"bench", "model", model_ + "/config.json", "--batch", "1", "32",
                                  "--context", "20", "--prefill", "2x50", "--json"});
  EXPECT_EQ(report["prefill"][0]["length"], 50);
  EXPECT_GT(report["prefill"][0]["tokens_per_second"], 0);
  EXPECT_EQ(report["decode"][0]["touched_experts"], 2);
  EXPECT_GT(report["decode"][1]["touched_experts"], 3);
  EXPECT_GT(report["decode"][1]["bytes_per_step"], report["decode"][0]["bytes_per_step"]);
}

TEST_F(ToolCommands, HelpAndVersionGoToStandardOutput) {
  EXPECT_EQ(Output({"--version"}), "engine " + std::string(Version()) + "\n");
  EXPECT_THAT(Output({"--help"}), testing::HasSubstr("generate"));
  EXPECT_THAT(Output({"bench", "layer", "--help"}), testing::HasSubstr("--shapes"));
}

}  // namespace
}  // namespace moe::test
