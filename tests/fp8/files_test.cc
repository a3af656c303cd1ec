// Quantised tensors in .moe files and in Hugging Face folders.

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "graph/layers/feed_forward.h"
#include "serialization/hub/export.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "serialization/quantisation.h"
#include "serialization/safetensors.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using nlohmann::json;

constexpr const char* kWIn = "layers.0.moe.w_in";
constexpr const char* kWOut = "layers.0.moe.w_out";

// What E4M3 makes of SampleElement(i) * 448 / 1.5.
float SampleCode(int64_t index) {
  constexpr std::array<float, 11> kCodes = {-288, -224, -144, -72, 0, 72, 144, 224, 288, 384, 448};
  return kCodes[index % 11];
}

std::string StoredBytes(const StoredTensor& tensor) {
  std::string bytes;
  Must(tensor.Read(tensor.dtype(), [&](std::span<const std::byte> chunk) {
    bytes += AsText(chunk);
    return OkStatus();
  }));
  return bytes;
}

TEST(QuantisedFile, TheGoldenOneStillLoads) {
  const Checkpoint golden = Must(OpenCheckpoint(Fixture("format/quantised.moe")));
  ASSERT_OK(VerifyHashes(golden));
  EXPECT_EQ(golden.tensors.at("layers.0.moe.router").quantised, nullptr);
  for (const char* name : {kWIn, kWOut}) {
    const Quantised& tensor = *golden.tensors.at(name).quantised;
    EXPECT_THAT(FloatsOf(tensor.scales), testing::ElementsAreArray(std::vector(3, 1.5F / 448)));
    const std::vector<float> codes = FloatsOf(tensor.codes);
    ASSERT_EQ(codes.size(), tensor.dims.Count());
    for (int64_t i = 0; i < std::ssize(codes); ++i) ASSERT_EQ(codes[i], SampleCode(i));
  }
}

// w_in is [2, 260, 200]: 3 x 2 blocks an expert, short at both edges. Block b is 2^b times samples.
TEST(QuantiseExperts, GivesEachBlockItsScaleHoweverItIsRead) {
  Checkpoint layer{.graph = Must(BuildMoeLayer(200, {.experts = 2, .top_k = 1, .width = 130}))};
  const auto factor = [](int64_t i) {
    return static_cast<float>(1 << (i / (260 * 200) * 6 + i / 200 % 260 / 128 * 2 + i % 200 / 128));
  };
  for (const ValueId id : layer.graph.WithRole(Role::kParameter)) {
    std::vector<float> elements(layer.graph.values[id].type.dims.Count());
    for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = SampleElement(i) * factor(i);
    layer.tensors[layer.graph.values[id].name].pieces = {MakePiece(elements, DType::kBF16, layer)};
  }
  const Checkpoint lazy = Must(QuantiseExperts(layer, "fp8"));
  const TempDir dir;
  Must(WriteMoe(lazy, dir / "file"));

  for (const Checkpoint& checkpoint : {lazy, Must(OpenCheckpoint(dir / "file"))}) {
    const StoredTensor& tensor = checkpoint.tensors.at("w_in");
    const std::vector<float> scales = FloatsOf(tensor.quantised->scales.Part(3, 8));
    ASSERT_EQ(scales.size(), 8);
    for (int i = 0; i < 8; ++i) EXPECT_EQ(scales[i], static_cast<float>(8 << i) * 1.5F / 448);
    for (const auto& [first, count] : {std::pair(0, 104000), {25599, 2}, {51130, 27001}}) {
      const std::vector<float> codes = FloatsOf(tensor.quantised->codes.Part(first, count));
      const std::vector<float> widened = FloatsOf(tensor.Part(first, count));
      for (int i = 0; i < count; ++i) {
        ASSERT_EQ(codes[i], SampleCode(first + i)) << first + i;
        const float exact = SampleCode(first + i) * factor(first + i) * 1.5F / 448;
        ASSERT_NEAR(widened[i], exact, std::abs(exact) / 256) << first + i;
      }
    }
  }
}

TEST(QuantiseExperts, KeepsScalesFiniteAndDropsTheOptimiser) {
  Checkpoint sample = WithMoments(SampleCheckpoint(), {"head"});
  std::vector<float> elements(90);  // 30 an expert, and the last has only zeros.
  elements[0] = INFINITY, elements[1] = NAN, elements[2] = -7, elements[30] = 3e38F;
  sample.tensors[kWOut].pieces = {MakePiece(elements, DType::kF32, sample)};
  const Checkpoint result = Must(QuantiseExperts(sample, "fp8"));
  EXPECT_TRUE(result.state.empty());
  const Quantised& tensor = *result.tensors.at(kWOut).quantised;
  EXPECT_THAT(FloatsOf(tensor.scales),
              testing::ElementsAre(7.0F / 448, 3e38F / 448, testing::Gt(0)));
  EXPECT_THAT(FloatsOf(tensor.codes.Part(0, 4)),
              testing::ElementsAre(448, testing::IsNan(), -448, 0));
}

class QuantisedBytes : public testing::Test {
 protected:
  const schema::Catalogue& catalogue() const {
    return *schema::GetCatalogue(file_.data() + sizeof(MoeHeader));
  }
  const schema::Tensor& experts() const {
    return **std::ranges::find_if(*catalogue().tensors(), &schema::Tensor::quantisation);
  }

  // Opens the file with other bytes at `place`, which points into it, under a valid checksum.
  Status With(const void* place, std::string_view bytes) const {
    std::string file = file_;
    file.replace(static_cast<const char*>(place) - file_.data(), bytes.size(), bytes);
    MoeHeader header = {};
    std::memcpy(&header, file.data(), sizeof(header));
    header.checksum =
        ChecksumOf(header, AsBytes(file).subspan(sizeof(header), header.catalogue_bytes));
    std::memcpy(file.data(), &header, sizeof(header));
    MOE_ASSIGN_OR_RETURN(const Checkpoint opened, ParseMoe(AsBytes(file)));
    for (const auto& [name, tensor] : opened.tensors) FloatsOf(tensor);
    return OkStatus();
  }

  const std::string file_ = ReadFile(Fixture("format/quantised.moe"));
};

TEST_F(QuantisedBytes, NameTheFeatureThatAnOlderReaderRefuses) {
  ASSERT_EQ(catalogue().features()->size(), 1);
  EXPECT_EQ(catalogue().features()->Get(0)->str(), "quantised_tensors");
  EXPECT_ERROR(With(catalogue().features(), {"\0", 1}), "lacks the feature quantised_tensors");

  const TempDir dir;
  Must(WriteMoe(Must(QuantiseExperts(Must(OpenCheckpoint(Fixture("format/version1.moe"))), "fp8")),
                dir / "file"));
  EXPECT_EQ(ReadFile(dir / "file"), file_);
}

TEST_F(QuantisedBytes, AreRefusedByCause) {
  const schema::Quantisation& blocks = *experts().quantisation();
  const auto* scales = reinterpret_cast<const char*>(blocks.scales());
  EXPECT_ERROR(With(blocks.scheme()->data(), "nf4"), "needs the quantisation 'nf4'");
  EXPECT_ERROR(With(blocks.block_shape()->Data() + 8, "\x40"),
               "needs fp8 in blocks of [1, 64, 128]");
  EXPECT_ERROR(With(experts().dtype()->data(), "e5m2"), "180 codes in e5m2, expected e4m3");
  EXPECT_ERROR(With(scales + 8, "\x08"), "has 2 scales, but its blocks are [3, 1, 1]");
  EXPECT_ERROR(With(scales + 8, "\x0D"), "ends within a scale");
  EXPECT_ERROR(With(scales + 4, "\x01"), "lie outside");

  const Checkpoint opened = Must(ParseMoe(AsBytes(file_)));
  const Quantised& tensor = *opened.tensors.at(kWIn).quantised;
  EXPECT_ERROR(With(tensor.codes.pieces[0].bytes.data(), "\x01"), "w_in' is damaged");
  EXPECT_ERROR(With(tensor.scales.pieces[0].bytes.data(), "\x01"), "scales of tensor");
}

TEST_F(QuantisedBytes, SurviveMutationsBehindAValidChecksum) {
  // The table of a tensor lies just before its parts, and those of its quantisation.
  const auto* start = reinterpret_cast<const char*>(&experts()) - 32;
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    const Status status = With(start + random() % 256, std::string(1, static_cast<char>(random())));
    if (!status.ok()) {
      ASSERT_TRUE(IsClearError(status)) << round;
    }
  }
}

class PublishedFp8 : public testing::Test {
 protected:
  PublishedFp8() { std::filesystem::copy(Fixture("fp8/published"), dir_.path()); }

  NamedTensor& Named(const std::string& name) {
    return *std::ranges::find(tensors_, "model.layers.0." + name, &NamedTensor::name);
  }
  // Opens the folder with `tensors_`, and a JSON merge patch applied to its quantization_config.
  StatusOr<Checkpoint> Open(const json& patch = json::object()) {
    json config = json::parse(ReadFile(Fixture("fp8/published/config.json")));
    config.merge_patch({{"quantization_config", patch}});
    WriteFile(dir_ / "config.json", config.dump());
    Must(WriteSafetensors(tensors_, dir_ / "model.safetensors"));
    return OpenCheckpoint(dir_.path());
  }

  TempDir dir_;
  const Safetensors file_ = Must(ReadSafetensors(Fixture("fp8/published/model.safetensors")));
  std::vector<NamedTensor> tensors_ = file_.tensors;
};

TEST_F(PublishedFp8, ExpertsKeepTheirBitsThroughAnImport) {
  Must(WriteMoe(Must(QuantiseExperts(Must(Open()), "fp8")), dir_ / "model.moe"));
  const Checkpoint imported = Must(OpenCheckpoint(dir_ / "model.moe"));
  const std::map<std::string, std::vector<std::string>> parts = {{kWIn, {"gate", "up"}},
                                                                 {kWOut, {"down"}}};
  for (const auto& [parameter, projections] : parts) {
    std::string codes, scales;
    for (int expert = 0; expert < 3; ++expert) {
      for (const std::string& projection : projections) {
        const std::string name = Cat("mlp.experts.", expert, ".", projection, "_proj.weight");
        codes += AsText(Named(name).bytes);
        scales += AsText(Named(name + "_scale_inv").bytes);
      }
    }
    EXPECT_TRUE(StoredBytes(imported.tensors.at(parameter).quantised->codes) == codes);
    EXPECT_TRUE(StoredBytes(imported.tensors.at(parameter).quantised->scales) == scales);
  }
  const StoredTensor& attention = imported.tensors.at("layers.0.attention.qkv");
  EXPECT_EQ(attention.quantised, nullptr);
  EXPECT_EQ(attention.dtype(), DType::kBF16);
}

TEST_F(PublishedFp8, OtherBlocksAreWidened) {
  const Checkpoint whole = Must(Open());
  // The same model in blocks of 128 x 64.
  std::vector<std::string> doubled(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) {
    NamedTensor& scales = tensors_[i];
    if (!scales.name.ends_with("_scale_inv")) continue;
    const size_t size = SizeOf(scales.dtype);
    for (size_t half = 0; half < 2 * scales.dims.Count(); ++half) {
      doubled[i] += AsText(scales.bytes.subspan(half / 2 * size, size));
    }
    scales.dims[1] *= 2;
    scales.bytes = AsBytes(doubled[i]);
  }
  const Checkpoint halves = Must(Open({{"weight_block_size", {128, 64}}}));
  EXPECT_EQ(halves.tensors.at(kWIn).quantised, nullptr);
  ExpectSameModel(halves, whole);
}

TEST_F(PublishedFp8, IsExportedWidened) {
  const Checkpoint opened = Must(Open());
  Must(hub::ExportFolder(opened, dir_ / "out", {}, {}));
  EXPECT_FALSE(json::parse(ReadFile(dir_ / "out/config.json")).contains("quantization_config"));
  ExpectSameModel(Must(OpenCheckpoint(dir_ / "out")), opened);
}

TEST_F(PublishedFp8, WhatIsWrongOrUnknownIsNamed) {
  EXPECT_ERROR(Open({{"quant_method", "compressed-tensors"}}), "\"compressed-tensors\", but");
  EXPECT_ERROR(Open({{"activation_scheme", "static"}}), "activation_scheme is \"static\"");
  EXPECT_ERROR(Open({{"weight_block_size", {128, 0}}}), "weight_block_size is [128,0]");
  EXPECT_ERROR(Open({{"weight_block_size", {64, 128}}}), "but config.json asks for [2, 2]");
  EXPECT_ERROR(Open(nullptr), "is e4m3, but config.json has no quantization_config");
  Named("mlp.experts.2.down_proj.weight").dtype = DType::kE5M2;
  EXPECT_ERROR(Open(), "only e4m3 matrices");
  Named("mlp.experts.1.up_proj.weight_scale_inv").name = "model.other";
  EXPECT_ERROR(Open(), "experts.1.up_proj.weight_scale_inv' is missing");
}

}  // namespace
}  // namespace moe::test
