#include "serialization/hub/export.h"

#include "serialization/hub/shards.h"
#include "serialization/initial_weights.h"
#include "serialization/json.h"
#include "serialization/open.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

Checkpoint OpenFixtureModel(std::string_view family) {
  return Must(OpenCheckpoint(Fixture("models") / family));
}

class ExportOfEachFamily : public testing::TestWithParam<const char*> {};

TEST_P(ExportOfEachFamily, IsReadBackTheSame) {
  const Checkpoint model = OpenFixtureModel(GetParam());
  for (const hub::ExportOptions& options :
       {hub::ExportOptions{}, {.dtype = DType::kF32, .shard_bytes = 50'000}}) {
    const TempDir dir;
    ASSERT_OK(hub::ExportFolder(model, dir / "new/folder/", options));
    const Checkpoint read = Must(OpenCheckpoint(dir / "new/folder"));
    ExpectSameModel(read, model);
    EXPECT_EQ(read.tensors.at("embedding").dtype(),
              options.dtype.value_or(model.tensors.at("embedding").dtype()));
    EXPECT_EQ(hub::IsPresent(dir / "new/folder" / hub::kIndexFile), options.dtype.has_value());
    for (const auto& [name, blob] : model.blobs) {
      EXPECT_TRUE(name == "config.json" || read.blobs.at(name).bytes == blob.bytes) << name;
    }
  }
}

TEST(ExportInBf16, DoesNotRoundTheBiasOfTheChoice) {
  const Checkpoint model = OpenFixtureModel("deepseek_v3");
  const TempDir dir;
  ASSERT_OK(hub::ExportFolder(model, dir.path(), {.dtype = DType::kBF16}));
  ExpectSameModel(Must(OpenCheckpoint(dir.path())), model);
}

INSTANTIATE_TEST_SUITE_P(Hub, ExportOfEachFamily,
                         testing::Values("deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss",
                                         "gpt_oss_mxfp4", "granitemoe", "llama", "mixtral", "olmoe",
                                         "qwen2_moe", "qwen3_moe"),
                         [](const auto& info) { return info.param; });

class Export : public testing::Test {
 protected:
  nlohmann::json ReadJson(std::string_view name) const {
    return Must(ParseJson(ReadFile(dir_ / name)));
  }
  Checkpoint Exported() const { return Must(OpenCheckpoint(dir_.path())); }

  const TempDir dir_;
  Checkpoint granite_ = OpenFixtureModel("granitemoe");
};

TEST_F(Export, WritesThePublishedNamesAndATrueConfig) {
  ASSERT_OK(hub::ExportFolder(OpenFixtureModel("mixtral"), dir_.path(), {DType::kF32, 50'000}));
  const hub::Shards shards = Must(hub::OpenShards(dir_.path()));
  EXPECT_TRUE(shards.tensors.contains("model.layers.1.block_sparse_moe.experts.2.w3.weight"));
  size_t total = 0;
  for (const auto& [name, tensor] : shards.tensors) total += tensor.bytes.size();
  EXPECT_EQ(ReadJson(hub::kIndexFile)["metadata"]["total_size"], total);
  EXPECT_EQ(ReadJson(hub::kIndexFile)["weight_map"].size(), shards.tensors.size());

  granite_.tensors["final_norm"] = NormalTensor(0, "", 48, 1 + 0x1p-10, 0);
  ASSERT_OK(hub::ExportFolder(granite_, dir_.path(), {DType::kF32}));
  EXPECT_EQ(ReadJson("config.json")["dtype"], "float32");
  EXPECT_EQ(ReadJson("config.json")["torch_dtype"], "float32");
  ASSERT_OK(hub::ExportFolder(granite_, dir_.path()));
  EXPECT_EQ(ReadJson("config.json")["dtype"], "bfloat16");
  EXPECT_THAT(FloatsOf(Exported().tensors.at("final_norm")), testing::Each(1 + 0x1p-10));
  ASSERT_OK(hub::ExportFolder(granite_, dir_.path(), {DType::kBF16}));
  EXPECT_THAT(FloatsOf(Exported().tensors.at("final_norm")), testing::Each(1));
}

TEST_F(Export, ReplacesItsOwnSourceAndKeepsOtherFiles) {
  WriteFile(dir_ / "notes.txt", "mine");
  WriteFile(dir_ / "model-notes.safetensors", "mine");
  ASSERT_OK(hub::ExportFolder(granite_, dir_.path()));
  const std::vector<std::string> whole = Listing(dir_.path());
  for (const int64_t shard_bytes : {20'000, 20'000, 40'000, 1'000'000}) {
    ASSERT_OK(hub::ExportFolder(Exported(), dir_.path(), {.shard_bytes = shard_bytes}));
    ExpectSameModel(Exported(), granite_);
  }
  EXPECT_EQ(Listing(dir_.path()), whole);

  granite_.blobs = {{"config.json", granite_.blobs.at("config.json")}, {"notes.txt", {"theirs"}}};
  ASSERT_OK(hub::ExportFolder(granite_, dir_.path()));
  EXPECT_THAT(Listing(dir_.path()), ElementsAre("config.json", "model-notes.safetensors",
                                                "model.safetensors", "notes.txt"));
  EXPECT_EQ(ReadFile(dir_ / "notes.txt"), "mine");
}

TEST_F(Export, DoesNotInheritAnEarlierTemplate) {
  ASSERT_OK(hub::ExportFolder(OpenFixtureModel("llama"), dir_.path()));
  WriteFile(dir_ / "chat_template.json", R"({"chat_template": "earlier"})");
  ASSERT_OK(hub::ExportFolder(Exported(), dir_.path()));
  EXPECT_EQ(ReadFile(dir_ / "chat_template.jinja"), "earlier");
  EXPECT_TRUE(hub::IsPresent(dir_ / "chat_template.json"));

  ASSERT_OK(hub::ExportFolder(granite_, dir_.path()));
  EXPECT_FALSE(Exported().blobs.contains("chat_template.jinja"));
}

TEST_F(Export, AFailureChangesNothing) {
  const Checkpoint earlier = OpenFixtureModel("llama");
  ASSERT_OK(hub::ExportFolder(earlier, dir_.path()));
  const std::vector<std::string> before = Listing(dir_.path());
  const auto halfway = [](int64_t done, int64_t total) { return done < total / 2; };
  for (const auto& folder : {dir_.path(), dir_ / "new/folder"}) {
    EXPECT_TRUE(
        absl::IsCancelled(hub::ExportFolder(granite_, folder, {.shard_bytes = 20'000}, halfway)));
  }
  granite_.tensors.at("final_norm").hash = 1;
  EXPECT_ERROR(hub::ExportFolder(granite_, dir_.path()), "'final_norm' is damaged");
  EXPECT_EQ(Listing(dir_.path()), before);
  ExpectSameModel(Exported(), earlier);
}

TEST_F(Export, RefusesAPlaceThatIsSomethingElses) {
  WriteFile(dir_ / "config.json", R"({"port": 80})");
  EXPECT_ERROR(hub::ExportFolder(granite_, dir_.path()), "config.json': is not a model's");
  EXPECT_ERROR(hub::ExportFolder(granite_, dir_ / "config.json"), "is a file");
  EXPECT_ERROR(hub::ExportFolder(granite_, ""), "is empty");
  EXPECT_THAT(Listing(dir_.path()), ElementsAre("config.json"));
}

TEST_F(Export, RefusesWhatTransformersWouldComputeOtherwise) {
  EXPECT_ERROR(hub::ExportFolder(SampleCheckpoint(), dir_.path()), "its graph is of no family");
  Checkpoint edited = granite_;
  edited.graph.Add({"layers.0.moe.router_bias", Role::kParameter, {DType::kF32, {5}}});
  InitialiseMissing(edited, 0, 1);
  EXPECT_ERROR(hub::ExportFolder(edited, dir_.path()),
               "no place for the parameter 'layers.0.moe.router_bias', which bias balancing adds");
  edited = granite_;
  edited.graph.nodes.back().attributes["scale"] = 3.0;
  EXPECT_ERROR(hub::ExportFolder(edited, dir_.path()), "not the granitemoe model of its config");
  edited = granite_;
  edited.tensors["rope_frequencies"] = NormalTensor(0, "", 8, 1, 0);
  EXPECT_ERROR(hub::ExportFolder(edited, dir_.path()), "rope_frequencies are not those");
  EXPECT_THAT(Listing(dir_.path()), testing::IsEmpty());
}

}  // namespace
}  // namespace moe::test
