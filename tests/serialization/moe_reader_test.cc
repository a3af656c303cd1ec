#include "serialization/moe_reader.h"

#include <cstring>
#include <random>
#include <sstream>

#include "graph/layers/feed_forward.h"
#include "graph/validate.h"
#include "serialization/hub/random_checkpoint.h"
#include "serialization/mapped_file.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

std::string BytesOf(const Checkpoint& checkpoint) {
  const TempDir dir;
  Must(WriteMoe(checkpoint, dir / "file"));
  return ReadFile(dir / "file");
}

MoeHeader HeaderOf(const std::string& file) {
  MoeHeader header = {};
  std::memcpy(&header, file.data(), sizeof(header));
  return header;
}

// Gives a file the checksum of its present bytes, so that an edit reaches the later stages.
std::string Sealed(std::string file) {
  MoeHeader header = HeaderOf(file);
  const auto catalogue = std::string_view(file).substr(sizeof(header), header.catalogue_bytes);
  header.checksum = ChecksumOf(header, AsBytes(catalogue));
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

Status Parse(std::string_view file) { return ParseMoe(AsBytes(file)).status(); }

class MoeReader : public testing::Test {
 protected:
  const schema::Catalogue& catalogue() const {
    return *schema::GetCatalogue(file_.data() + sizeof(MoeHeader));
  }

  // Parses the file with other bytes at `place`, which points into it.
  Status WithText(const void* place, std::string_view bytes) const {
    const size_t offset = static_cast<const char*>(place) - file_.data();
    return Parse(Sealed(std::string(file_).replace(offset, bytes.size(), bytes)));
  }
  template <typename T>
  Status With(const void* place, const T& value) const {
    return WithText(place, {reinterpret_cast<const char*>(&value), sizeof(value)});
  }

  const std::string file_ = BytesOf(WithMoments(SampleCheckpoint(), {"head"}));
  const size_t catalogue_end_ = sizeof(MoeHeader) + HeaderOf(file_).catalogue_bytes;
};

TEST_F(MoeReader, RefusesEveryTruncation) {
  for (size_t size = 0; size < file_.size(); ++size) {
    ASSERT_THAT(std::string(Parse(file_.substr(0, size)).message()),
                testing::HasSubstr("is truncated"))
        << size;
  }
  EXPECT_ERROR(Parse(file_ + "x"), "is too long");
}

TEST_F(MoeReader, RefusesEveryCutOfTheCatalogueThatTheHeaderHides) {
  const char* length = file_.data() + offsetof(MoeHeader, catalogue_bytes);
  for (uint64_t size = 0; size + sizeof(MoeHeader) + 8 < catalogue_end_; ++size) {
    ASSERT_TRUE(IsClearError(With(length, size))) << size;
  }
  EXPECT_ERROR(With(length, ~uint64_t{0}), "passes the file's end");
}

TEST_F(MoeReader, NoticesAFlippedBitAnywhereBeforeTheData) {
  for (size_t offset = 0; offset < catalogue_end_; ++offset) {
    std::string file = file_;
    file[offset] ^= 1 << (offset % 8);
    ASSERT_TRUE(IsClearError(Parse(file))) << offset;
  }
}

TEST_F(MoeReader, SurvivesMutationsBehindAValidChecksum) {
  std::mt19937 random(1);
  int past_the_verifier = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string file = file_;
    const size_t offset = 8 + random() % (catalogue_end_ - 8);
    if (round % 3 == 0) {
      file[offset] = static_cast<char>(random());
    } else if (round % 3 == 1) {
      file[offset & ~3] += static_cast<char>(4 * (random() % 5) - 8);
    } else {
      file.replace(offset & ~3, 4, file_, (random() % catalogue_end_) & ~3, 4);
    }
    file = Sealed(file);
    StatusOr<Checkpoint> read = ParseMoe(AsBytes(file));
    past_the_verifier += !absl::IsDataLoss(read.status());
    if (read.ok()) {
      ASSERT_OK(ValidateLogical(read->graph)) << round;
      ASSERT_OK(VerifyHashes(*read)) << round;
    } else {
      ASSERT_TRUE(IsClearError(read.status())) << round;
    }
  }
  EXPECT_GT(past_the_verifier, 5000);
}

TEST_F(MoeReader, NamesWhatOnlyANewerEngineHas) {
  const schema::Node& node = *catalogue().graph()->nodes()->Get(1);
  const auto& table = reinterpret_cast<const flatbuffers::Table&>(node);
  EXPECT_ERROR(With(file_.data() + offsetof(MoeHeader, version), uint64_t{2}), "format version 2");
  EXPECT_ERROR(WithText(node.op()->data(), "new"), "needs the op 'new_norm'");
  EXPECT_ERROR(With(table.GetAddressOf(schema::Node::VT_VERSION), 9), "version 9 of the op rms");
  EXPECT_ERROR(WithText(node.attributes()->Get(0)->name()->data(), "u"), "attribute 'upsilon'");
  EXPECT_ERROR(WithText(catalogue().tensors()->Get(1)->dtype()->data(), "e2m1"), "type 'e2m1'");
}

TEST_F(MoeReader, ChecksTheMeaningOfTheGraph) {
  const schema::Graph& graph = *catalogue().graph();
  const schema::Node& first = *graph.nodes()->Get(0);
  const schema::Value& result = *graph.values()->Get(first.outputs()->Get(0));
  EXPECT_ERROR(With(first.inputs()->Data(), 9999), "value 9999, which does not exist");
  EXPECT_ERROR(With(first.inputs()->Data(), first.outputs()->Get(0)), "before it is written");
  EXPECT_ERROR(With(result.dims()->Data(), int64_t{2}), "but computed as");
  EXPECT_ERROR(With(result.dims()->Data(), int64_t{1} << 62), "has an extent outside");
}

TEST_F(MoeReader, ChecksTensorsAgainstParametersAndTheFile) {
  const schema::Tensor& tensor = *catalogue().tensors()->Get(1);
  const schema::Range range = *tensor.data();
  const auto with_range = [&](uint64_t offset, uint64_t size) {
    return With(tensor.data(), schema::Range(offset, size, range.hash()));
  };
  EXPECT_ERROR(with_range(range.offset(), file_.size()), "lie outside");
  EXPECT_ERROR(with_range(0 - uint64_t{kMoeAlignment}, kMoeAlignment), "lie outside");
  EXPECT_ERROR(with_range(range.offset() + 2, range.size()), "not a multiple of 256");
  EXPECT_ERROR(with_range(0, range.size()), "overlaps");
  EXPECT_ERROR(with_range(range.offset(), range.size() - 1), "ends within an element");
  EXPECT_ERROR(with_range(range.offset(), range.size() - 2), "'embedding': has 53 elements");
  EXPECT_ERROR(With(tensor.dims()->Data(), std::array<int64_t, 2>{6, 9}), "parameter is [9, 6]");
}

TEST_F(MoeReader, ChecksMomentsAsItChecksTensors) {
  const schema::Tensor& moment = *catalogue().state()->Get(0);
  const schema::Range range = *moment.data();
  const char* data = file_.data() + DataSectionStart(HeaderOf(file_).catalogue_bytes);
  EXPECT_ERROR(WithText(moment.name()->data(), "m/heap"), "'m/heap': belongs to no parameter");
  EXPECT_ERROR(WithText(moment.name()->data(), "m_head"), "'m_head': belongs to no parameter");
  EXPECT_ERROR(WithText(moment.name()->data(), "v/head"), "'v/head': is stored twice");
  EXPECT_ERROR(With(moment.dims()->Data(), std::array<int64_t, 2>{6, 9}), "parameter is [9, 6]");
  EXPECT_ERROR(With(moment.data(), schema::Range(0, range.size(), range.hash())), "overlaps");
  EXPECT_ERROR(With(moment.data(), schema::Range(range.offset(), 4, 0)), "has 1 elements");
  EXPECT_ERROR(WithText(data + range.offset(), "!"), "moment 'm/head' is damaged");
}

TEST_F(MoeReader, ChecksBlobsAndSmallTensorsAtOpen) {
  const char* data = file_.data() + DataSectionStart(HeaderOf(file_).catalogue_bytes);
  EXPECT_ERROR(WithText(data, "!"), "blob 'chat_template.jinja' is damaged");
  EXPECT_ERROR(WithText(data + catalogue().tensors()->Get(1)->data()->offset(), "!"),
               "tensor 'embedding' is damaged");
}

TEST(VerifyHashes, NamesADamagedLargeTensor) {
  const Graph graph = Must(BuildMoeLayer(256, {.experts = 4, .top_k = 2, .width = 192}));
  std::string file = BytesOf(Must(RandomWeights(graph, 1)));
  const Checkpoint whole = Must(ParseMoe(AsBytes(file)));
  EXPECT_OK(VerifyHashes(whole));
  EXPECT_TRUE(absl::IsCancelled(VerifyHashes(whole, [](int64_t, int64_t) { return false; })));
  file[file.size() - 1000] ^= 1;
  EXPECT_ERROR(VerifyHashes(Must(ParseMoe(AsBytes(file)))), "tensor 'w_out' is damaged");
}

TEST(VerifyHashes, NamesADamagedLargeMoment) {
  const Graph graph = Must(BuildMoeLayer(256, {.experts = 4, .top_k = 2, .width = 192}));
  std::string file = BytesOf(WithMoments(Must(RandomWeights(graph, 1)), {"w_out"}));
  file[file.size() - 1000] ^= 1;
  EXPECT_ERROR(VerifyHashes(Must(ParseMoe(AsBytes(file)))), "moment 'v/w_out' is damaged");
}

// Files that our writer cannot make: y = add(x, x), and whatever a test adds.
class CraftedFile : public testing::Test {
 protected:
  Status ParseCrafted() {
    const std::vector<int64_t> dims = {1, 4};
    const std::vector<int32_t> inputs = {0, 0};
    const std::vector<int32_t> outputs = {1};
    const std::vector<flatbuffers::Offset<schema::Attribute>> no_attributes;
    const std::vector<flatbuffers::Offset<schema::Blob>> no_blobs;
    const std::vector values = {schema::CreateValueDirect(b_, "x", "input", "f32", &dims, ""),
                                schema::CreateValueDirect(b_, "y", "output", "f32", &dims, "")};
    const std::vector nodes = {
        schema::CreateNodeDirect(b_, "add", 1, &inputs, &outputs, &no_attributes)};
    const auto graph = schema::CreateGraphDirect(b_, &values, &nodes);
    schema::FinishCatalogueBuffer(
        b_, schema::CreateCatalogueDirect(b_, &features_, graph, &tensors_, &no_blobs, &metadata_));

    std::string file(DataSectionStart(b_.GetSize()), '\0');
    const MoeHeader header{{}, kMoeVersion, b_.GetSize(), file.size(), 0};
    std::memcpy(file.data(), &header, sizeof(header));
    kMoeMagic.copy(file.data(), kMoeMagic.size());
    std::memcpy(file.data() + sizeof(header), b_.GetBufferPointer(), b_.GetSize());
    return Parse(Sealed(file));
  }

  flatbuffers::FlatBufferBuilder b_;
  std::vector<flatbuffers::Offset<flatbuffers::String>> features_;
  std::vector<flatbuffers::Offset<schema::Tensor>> tensors_;
  std::vector<flatbuffers::Offset<schema::Attribute>> metadata_;
};

TEST_F(CraftedFile, NeedsNeitherTensorsNorAttributes) { EXPECT_OK(ParseCrafted()); }

TEST_F(CraftedFile, AFeatureIsRefusedByName) {
  features_ = {b_.CreateString("optimiser_state")};
  EXPECT_ERROR(ParseCrafted(), "needs the feature 'optimiser_state'");
}

TEST_F(CraftedFile, AQuantisedTensorIsRefusedByName) {
  const std::vector<int64_t> dims = {128, 128};
  const schema::Range range;
  const auto blocks = schema::CreateQuantisationDirect(b_, "block_fp8", &dims, "f32", &range);
  tensors_ = {schema::CreateTensorDirect(b_, "w", "e4m3", &dims, &range, blocks)};
  EXPECT_ERROR(ParseCrafted(), "tensor 'w': needs the quantisation 'block_fp8'");
}

TEST_F(CraftedFile, AnAttributeNeedsAValue) {
  metadata_ = {schema::CreateAttributeDirect(b_, "hollow", schema::AttributeValue::IntValue)};
  EXPECT_ERROR(ParseCrafted(), "'hollow' has no value");
}

TEST_F(CraftedFile, ASharedVectorCannotFillMemory) {
  const std::vector<int64_t> numbers(1 << 17);
  const auto shared = schema::CreateIntsValueDirect(b_, &numbers).Union();
  for (int i = 0; i < 10000; ++i) {
    metadata_.push_back(schema::CreateAttributeDirect(b_, std::to_string(i).c_str(),
                                                      schema::AttributeValue::IntsValue, shared));
  }
  EXPECT_ERROR(ParseCrafted(), "unfolds to more than the limit");
}

// The files under fixtures/format are never rewritten: they stand for those that users keep.
TEST(Version1, TheGoldenFileStillLoads) {
  const Checkpoint golden = Must(OpenCheckpoint(Fixture("format/version1.moe")));
  EXPECT_EQ(golden.tensors.size(), 17);
  EXPECT_TRUE(golden.state.empty());
  for (const auto& [name, tensor] : golden.tensors) {
    const std::vector<float> elements = FloatsOf(tensor);
    for (int64_t i = 0; i < std::ssize(elements); ++i) ASSERT_EQ(elements[i], SampleElement(i));
  }
  EXPECT_EQ(golden.graph.values[golden.graph.Find("logits")].type,
            TensorType({DType::kF32, {1, 9}, Symbol::kTokens}));
  EXPECT_THAT(AttributesOf(golden.graph, "attention", "window"), ElementsAre(Attribute(7L)));
  EXPECT_THAT(AttributesOf(golden.graph, "route", "renormalise"), ElementsAre(Attribute(true)));
  EXPECT_EQ(golden.metadata.String("family"), "sample");
  EXPECT_EQ(golden.metadata.Float("loss"), 1.5);
  EXPECT_THAT(golden.metadata.Ints("stop_tokens"), ElementsAre(2, 8));
  EXPECT_EQ(golden.blobs.at("chat_template.jinja").bytes, "{{ messages }}");
}

// flatc --conform, which CTest also runs, does not notice that a table has lost its last field.
TEST(Version1, TheSchemaKeepsEveryField) {
  std::istringstream released(ReadFile(Fixture("format/version1.fbs")));
  const std::string current = ReadFile(SourceDir() / "serialization/moe.fbs");
  size_t position = 0;
  for (std::string line; std::getline(released, line);) {
    if (line.find("(id: ") == std::string::npos) continue;
    position = current.find(line.substr(0, line.find_first_of(",)")), position + 1);
    ASSERT_NE(position, std::string::npos) << line;
  }
  EXPECT_GT(position, 0);
}

}  // namespace
}  // namespace moe::test
