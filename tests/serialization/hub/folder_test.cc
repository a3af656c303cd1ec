#include "serialization/hub/folder.h"

#include "serialization/hub/shards.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "serialization/quantisation.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

fs::path ModelDir(std::string_view family) { return Fixture("models") / family; }
Checkpoint Original(std::string_view family) { return Must(OpenCheckpoint(ModelDir(family))); }

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  const size_t place = text.find(from);
  return place == std::string::npos ? text : text.replace(place, from.size(), to);
}

// A fixture whose tensors and files a test may change before it is opened.
class EditedModel {
 public:
  explicit EditedModel(std::string_view family) : shards_(Must(hub::OpenShards(ModelDir(family)))) {
    for (const char* name : {"config.json", "generation_config.json"}) {
      fs::copy(ModelDir(family) / name, dir_ / name);
    }
  }

  NamedTensor& operator[](const std::string& name) { return shards_.tensors[name]; }
  fs::path operator/(std::string_view name) const { return dir_ / name; }
  void Remove(const std::string& name) { shards_.tensors.erase(name); }

  void Rename(std::string_view from, std::string_view to) {
    decltype(shards_.tensors) renamed;
    for (auto& [name, tensor] : shards_.tensors) renamed[Replaced(name, from, to)] = tensor;
    shards_.tensors = renamed;
  }

  void EditConfig(std::string_view from, std::string_view to) const {
    WriteFile(dir_ / "config.json", Replaced(ReadFile(dir_ / "config.json"), from, to));
  }

  StatusOr<Checkpoint> Open() const {
    std::vector<NamedTensor> tensors;
    for (const auto& [name, tensor] : shards_.tensors) {
      tensors.push_back(tensor);
      tensors.back().name = name;
    }
    Must(WriteSafetensors(tensors, dir_ / "model.safetensors"));
    return OpenCheckpoint(dir_.path());
  }

 private:
  TempDir dir_;
  hub::Shards shards_;
};

std::vector<float> Joined(const hub::Shards& shards, const std::vector<std::string>& names) {
  StoredTensor joined;
  for (const std::string& name : names) {
    joined.pieces.push_back({shards.tensors.at(name).dtype, shards.tensors.at(name).bytes});
  }
  return FloatsOf(joined);
}

class EachFamily : public testing::TestWithParam<const char*> {};

TEST_P(EachFamily, SurvivesAnImport) {
  const Checkpoint folder = Original(GetParam());
  EXPECT_EQ(folder.metadata.String("family"), GetParam());
  EXPECT_GE(folder.metadata.Int("context_length"), 128);
  const TempDir dir;
  ASSERT_OK(WriteMoe(folder, dir / "model.moe"));
  const Checkpoint file = Must(OpenCheckpoint(dir / "model.moe"));
  ExpectSameModel(file, folder);
  EXPECT_EQ(file.blobs.at("config.json").bytes, ReadFile(ModelDir(GetParam()) / "config.json"));
}

TEST_P(EachFamily, RotatesAsTransformersDoes) {
  const Checkpoint model = Original(GetParam());
  const Safetensors file = Must(ReadSafetensors(ModelDir(GetParam()) / "expected.safetensors"));
  const auto expected = [&](std::string_view name) {
    return FloatsOf(
        {{{DType::kF32, std::ranges::find(file.tensors, name, &NamedTensor::name)->bytes}}});
  };
  EXPECT_THAT(FloatsOf(model.tensors.at("rope_frequencies")),
              testing::Pointwise(testing::FloatEq(), expected("rope_frequencies")));
  EXPECT_FLOAT_EQ(std::get<double>(AttributesOf(model.graph, "rope", "scale").at(0)),
                  expected("rope_scale")[0]);
}

INSTANTIATE_TEST_SUITE_P(Hub, EachFamily,
                         testing::Values("deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss",
                                         "granitemoe", "llama", "mixtral", "olmoe", "qwen2_moe",
                                         "qwen3_moe"),
                         [](const auto& info) { return std::string(info.param); });

TEST(Folder, JoinsProjectionsAndExpertsInOrder) {
  const Checkpoint model = Original("mixtral");
  const hub::Shards shards = Must(hub::OpenShards(ModelDir("mixtral")));
  const std::string layer = "model.layers.1.";
  std::vector<std::string> experts;
  for (int expert = 0; expert < 6; ++expert) {
    experts.push_back(Cat(layer, "block_sparse_moe.experts.", expert, ".w1.weight"));
    experts.push_back(Cat(layer, "block_sparse_moe.experts.", expert, ".w3.weight"));
  }
  EXPECT_TRUE(FloatsOf(model.tensors.at("layers.1.moe.w_in")) == Joined(shards, experts));
  EXPECT_TRUE(FloatsOf(model.tensors.at("layers.1.attention.qkv")) ==
              Joined(shards, {layer + "self_attn.q_proj.weight", layer + "self_attn.k_proj.weight",
                              layer + "self_attn.v_proj.weight"}));
}

TEST(Folder, TakesTheNamesOfTransformers5) {
  EditedModel granite("granitemoe");
  granite.Rename("input_linear.weight", "experts.gate_up_proj");
  granite.Rename("output_linear.weight", "experts.down_proj");
  granite.Rename("router.layer", "router");
  ExpectSameModel(Must(granite.Open()), Original("granitemoe"));

  EditedModel mixtral("mixtral");
  mixtral.Rename("block_sparse_moe", "mlp");
  ExpectSameModel(Must(mixtral.Open()), Original("mixtral"));
}

TEST(Folder, SkipsOnlyTheDraftLayersThatTheConfigNames) {
  EditedModel model("glm4_moe");
  model["model.layers.2.enorm.weight"] = model["model.norm.weight"];
  ExpectSameModel(Must(model.Open()), Original("glm4_moe"));
  model["model.layers.3.enorm.weight"] = model["model.norm.weight"];
  EXPECT_ERROR(model.Open(), "'model.layers.3.enorm.weight' is not used");
}

TEST(Folder, TakesMixedTypesAndOldBuffers) {
  EditedModel model("llama");
  NamedTensor& key = model["model.layers.0.self_attn.k_proj.weight"];
  const std::vector<float> widened = FloatsOf({{{key.dtype, key.bytes}}});
  key = {"", DType::kF32, key.dims, std::as_bytes(std::span(widened))};
  model["model.layers.0.self_attn.rotary_emb.inv_freq"] = model["model.norm.weight"];
  const Checkpoint mixed = Must(model.Open());
  ExpectSameModel(mixed, Original("llama"));
  EXPECT_EQ(mixed.tensors.at("layers.0.attention.qkv").dtype(), DType::kF32);
}

TEST(Folder, TakesATiedHeadUnderEitherNameOrBoth) {
  EditedModel model("granitemoe");
  model["lm_head.weight"] = model["model.embed_tokens.weight"];
  ExpectSameModel(Must(model.Open()), Original("granitemoe"));
  model.Remove("model.embed_tokens.weight");
  ExpectSameModel(Must(model.Open()), Original("granitemoe"));

  EditedModel headless("granitemoe");
  headless.Rename("model.", "");
  ExpectSameModel(Must(headless.Open()), Original("granitemoe"));
}

TEST(Folder, DoesNotTieAHeadThatDiffers) {
  const EditedModel model("llama");
  model.EditConfig(R"("tie_word_embeddings": false)", R"("tie_word_embeddings": true)");
  ExpectSameModel(Must(model.Open()), Original("llama"));
}

TEST(Folder, RefusesATiedHeadOfFlags) {
  const TempDir dir;
  fs::copy(ModelDir("granitemoe") / "config.json", dir / "config.json");
  const std::string header = R"({
      "lm_head.weight": {"dtype": "BOOL", "shape": [2, 2], "data_offsets": [0, 4]},
      "model.embed_tokens.weight": {"dtype": "BOOL", "shape": [2, 2], "data_offsets": [4, 8]}})";
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  WriteFile(dir / "model.safetensors", length + header + std::string(8, '\1'));
  EXPECT_ERROR(OpenCheckpoint(dir.path()), "tensor 'model.embed_tokens.weight' is");
}

TEST(Folder, NamesABadTensor) {
  const std::string name = "model.layers.2.mlp.experts.7.up_proj.weight";
  const auto open = [](const std::function<void(EditedModel&)>& edit) {
    EditedModel model("qwen3_moe");
    edit(model);
    return model.Open().status();
  };
  EXPECT_ERROR(open([&](auto& m) { m.Remove(name); }), name + "' is missing");
  EXPECT_ERROR(open([&](auto& m) { m.Remove("lm_head.weight"); }), "'lm_head.weight' is missing");
  EXPECT_ERROR(open([&](auto& m) { m["score.weight"] = m[name]; }), "'score.weight' is not used");
  EXPECT_ERROR(open([&](auto& m) { m[name].dims = {40, 16}; }),
               name + "' is [40, 16], but config.json asks for [16, 40]");
  EXPECT_ERROR(open([&](auto& m) {
                 m[name] = {"", DType::kI32, m[name].dims, m["lm_head.weight"].bytes.first(2560)};
               }),
               name + "' is i32");
  EXPECT_ERROR(open([](auto& m) { m.EditConfig(R"(hidden_layers": 3)", R"(hidden_layers": 2)"); }),
               "more are not used");
}

TEST(Folder, KeepsMxfp4ExpertsPacked) {
  const Checkpoint model = Original("gpt_oss_mxfp4");
  for (const char* name : {"layers.1.moe.w_in", "layers.1.moe.w_out"}) {
    ASSERT_NE(model.tensors.at(name).quantised, nullptr) << name;
    EXPECT_EQ(model.tensors.at(name).quantised->scheme.name, "mxfp4");
  }
  const TempDir dir;
  ASSERT_OK(WriteMoe(model, dir / "model.moe"));
  const Checkpoint read = Must(OpenCheckpoint(dir / "model.moe"));
  EXPECT_NE(read.tensors.at("layers.0.moe.w_in").quantised, nullptr);
  ExpectSameModel(read, model);
}

TEST(Folder, NamesABadMxfp4Tensor) {
  const std::string blocks = "model.layers.1.mlp.experts.down_proj_blocks";
  const std::string scales = "model.layers.1.mlp.experts.down_proj_scales";
  const auto open = [](const std::function<void(EditedModel&)>& edit) {
    EditedModel model("gpt_oss_mxfp4");
    edit(model);
    return model.Open().status();
  };
  EXPECT_ERROR(open([&](auto& m) { m.Remove(scales); }), scales + "' is missing");
  EXPECT_ERROR(open([&](auto& m) { m.Remove(blocks); }), "down_proj' is missing");
  EXPECT_ERROR(open([&](auto& m) { m[blocks].dims = {4, 64, 48}; }),
               blocks + "' is u8[4, 64, 48], but config.json asks for u8[4, 64, 3, 16]");
  EXPECT_ERROR(open([&](auto& m) { m[scales].dtype = DType::kE4M3; }), "asks for u8[4, 64, 3]");
  EXPECT_ERROR(open([](auto& m) { m.EditConfig("quantization_config", "other"); }),
               "is MXFP4, but config.json has no such quantization_config");
}

TEST(Folder, CarriesTheTokenizerAndTheTemplate) {
  const auto keys = [](const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    names.reserve(checkpoint.blobs.size());
    for (const auto& [name, blob] : checkpoint.blobs) names.push_back(name);
    return names;
  };
  EXPECT_THAT(keys(Original("granitemoe")), ElementsAre("config.json", "generation_config.json",
                                                        "tokenizer.json", "tokenizer_config.json"));
  const EditedModel model("llama");
  WriteFile(model / "chat_template.json", R"({"chat_template": "from\njson"})");
  EXPECT_EQ(Must(model.Open()).blobs.at("chat_template.jinja").bytes, "from\njson");
  WriteFile(model / "chat_template.jinja", "own file");
  EXPECT_EQ(Must(model.Open()).blobs.at("chat_template.jinja").bytes, "own file");
  WriteFile(model / "generation_config.json", "{");
  EXPECT_ERROR(model.Open(), "generation_config.json': not valid JSON");
}

// Links to the files of a sharded model, as a snapshot of the hub cache has.
class Snapshot : public testing::Test {
 protected:
  static constexpr std::string_view kIndex = "model.safetensors.index.json";
  static constexpr std::string_view kShard = "model-00002-of-00003.safetensors";

  Snapshot() {
    for (const std::string& name : Listing(source_))
      fs::create_symlink(source_ / name, dir_ / name);
  }

  void Put(std::string_view name, std::string_view bytes) const {
    fs::remove(dir_ / name);
    WriteFile(dir_ / name, bytes);
  }
  StatusOr<Checkpoint> Open() const { return OpenCheckpoint(dir_.path()); }

  const fs::path source_ = fs::absolute(ModelDir("qwen3_moe"));
  const TempDir dir_;
};

TEST_F(Snapshot, FollowsLinksAndIgnoresStrayFiles) {
  Put("consolidated.safetensors", "not ours");
  ExpectSameModel(Must(Open()), Original("qwen3_moe"));
}

TEST_F(Snapshot, TheIndexCannotLeaveTheFolder) {
  for (const std::string& name : {Cat("../", dir_.path().filename().native(), "/", kShard),
                                  (dir_ / kShard).native(), std::string("a\\u0000b")}) {
    Put(kIndex, Replaced(ReadFile(source_ / kIndex), kShard, name));
    EXPECT_ERROR(Open(), "expected a file within the folder");
  }
}

TEST_F(Snapshot, NamesAShardThatDidNotArrive) {
  const std::string shard(kShard);
  Put(kShard, ReadFile(source_ / kShard).substr(0, 30000));
  EXPECT_ERROR(Open(), "the file is truncated");
  Put(kShard, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(Open(), shard + "': is a Git LFS pointer");
  Put(kShard, ReadFile(source_ / "model-00001-of-00003.safetensors"));
  EXPECT_ERROR(Open(), "is in another shard too");
  fs::remove(dir_ / kShard);
  EXPECT_ERROR(Open(), shard + "': cannot open");
}

TEST_F(Snapshot, SaysWhatItFindsInPlaceOfWeights) {
  Put(kIndex, "[]");
  EXPECT_ERROR(Open(), "has no weight_map");
  fs::remove(dir_ / kIndex);
  EXPECT_ERROR(Open(), "has shards but no model.safetensors.index.json");
  for (const std::string& name : Listing(dir_.path())) {
    if (name != "config.json") fs::remove(dir_ / name);
  }
  EXPECT_ERROR(Open(), "has no weights");
  Put("pytorch_model.bin", "PK");
  EXPECT_ERROR(Open(), "PyTorch .bin files");
}

}  // namespace
}  // namespace moe::test
