// Packed tensors in .moe files.

#include <cstring>

#include "graph/layers/feed_forward.h"
#include "serialization/moe_generated.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "tests/engine/fixture_model.h"
#include "tests/packed/stored.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

// Each group has another magnitude than its neighbours.
float PatternAt(int64_t index) {
  return std::ldexp(SampleElement(index), static_cast<int>(index / 32 % 5));
}

Checkpoint PatternedLayer(int64_t hidden, int64_t width) {
  Checkpoint layer{.graph =
                       Must(BuildMoeLayer(hidden, {.experts = 2, .top_k = 1, .width = width}))};
  for (const ValueId id : layer.graph.WithRole(Role::kParameter)) {
    const Value& value = layer.graph.values[id];
    std::vector<float> elements(value.type.dims.Count());
    std::ranges::generate(elements, [index = 0]() mutable { return PatternAt(index++); });
    layer.tensors[value.name].pieces = {MakePiece(elements, DType::kBF16, layer)};
  }
  return layer;
}

TEST(PackExperts, GivesTheSameCodesHoweverTheyAreRead) {
  const Checkpoint layer = PatternedLayer(96, 32);
  const std::vector<float> original = FloatsOf(layer.tensors.at("w_in"));
  for (const char* scheme : kPackedSchemes) {
    const Checkpoint lazy = Must(QuantiseExperts(layer, scheme));
    const TempDir dir;
    Must(WriteMoe(lazy, dir / "file"));
    const Checkpoint stored = Must(OpenCheckpoint(dir / "file"));
    EXPECT_EQ(stored.tensors.at("router").quantised, nullptr);
    const Quantised& whole = *stored.tensors.at("w_in").quantised;
    const std::vector<float> exact = DecodeWeights(whole);
    EXPECT_LT(RelativeError(exact, original), scheme == std::string("int8") ? 0.01 : 0.1);

    const StoredTensor& tensor = lazy.tensors.at("w_in");
    const int64_t each = SizeOf(whole.scales.dtype());
    for (const auto& [first, count] : {std::pair(0, 1), {15, 2}, {37, 301}}) {
      EXPECT_EQ(BytesIn(tensor.quantised->codes.Part(first, count)),
                BytesIn(whole.codes).substr(first, count));
      EXPECT_EQ(BytesIn(tensor.quantised->scales.Part(first, count)),
                BytesIn(whole.scales).substr(first * each, count * each));
      for (int i = first; const float widened : FloatsOf(tensor.Part(first, count))) {
        ASSERT_EQ(widened, Bf16ToFloat(FloatToBf16(exact[i++])));
      }
    }
  }
}

// The first matrices have more groups than are encoded at a time.
TEST(PackExperts, EncodesALargeTensorInPieces) {
  const Checkpoint layer = PatternedLayer(1056, 128);
  const Checkpoint packed = Must(QuantiseExperts(layer, "int8"));
  const std::vector<float> widened = FloatsOf(packed.tensors.at("w_in"));
  ASSERT_EQ(widened.size(), 2 * 256 * 1056);
  for (int64_t i = 0; i < std::ssize(widened); ++i) {
    ASSERT_LE(std::abs(widened[i] - PatternAt(i)), (1 << i / 32 % 5) / 64.0) << i;
  }
}

TEST(PackExperts, NeedsRowsOfWholeGroups) {
  EXPECT_ERROR(
      QuantiseExperts(PatternedLayer(64, 40), "int4"),
      "w_out: weights are [2, 64, 40], but int4 needs rows that are a multiple of 32 long");
}

// PatternedLayer(32, 32), with w_in in int4 and w_out in MXFP4.
class PackedFile : public testing::Test {
 protected:
  static const schema::Catalogue& CatalogueOf(const std::string& file) {
    return *schema::GetCatalogue(file.data() + sizeof(MoeHeader));
  }

  // Opens the file with the bytes that `find` points to replaced, under a valid checksum.
  template <typename Find>
  Status Altered(Find find, std::string_view bytes) const {
    std::string file = file_;
    const schema::Catalogue& catalogue = CatalogueOf(file);
    const void* place = find(catalogue, *catalogue.tensors()->Get(1));
    bytes.copy(&file[static_cast<const char*>(place) - file.data()], bytes.size());
    auto header = ElementsOf<MoeHeader>(AsBytes(file).first(sizeof(MoeHeader)))[0];
    const auto catalogue_bytes = AsBytes(file).subspan(sizeof(header), header.catalogue_bytes);
    header.checksum = ChecksumOf(header, catalogue_bytes);
    std::memcpy(file.data(), &header, sizeof(header));
    return ParseMoe(AsBytes(file)).status();
  }

  const std::string file_ = ReadFile(Fixture("format/packed.moe"));
};

TEST_F(PackedFile, TheGoldenOneStillLoads) {
  const Checkpoint golden = Must(ParseMoe(AsBytes(file_)));
  ASSERT_OK(VerifyHashes(golden));
  const Checkpoint layer = PatternedLayer(32, 32);
  for (const auto& [name, scheme] : {std::pair("w_in", "int4"), {"w_out", "mxfp4"}}) {
    const StoredTensor& tensor = golden.tensors.at(name);
    EXPECT_EQ(tensor.quantised->scheme.name, scheme);
    EXPECT_LT(RelativeError(DecodeWeights(*tensor.quantised), FloatsOf(layer.tensors.at(name))),
              0.1);
    EXPECT_LT(RelativeError(FloatsOf(tensor), DecodeWeights(*tensor.quantised)), 0x1p-8);
  }
  ASSERT_EQ(CatalogueOf(file_).features()->size(), 1);
  EXPECT_EQ(CatalogueOf(file_).features()->Get(0)->str(), "packed_tensors");

  const TempDir dir;
  Must(WriteMoe(golden, dir / "again"));
  EXPECT_EQ(ReadFile(dir / "again"), file_);
}

TEST_F(PackedFile, IsRefusedByCause) {
  const auto features = [](auto& catalogue, auto&) { return catalogue.features(); };
  const auto scheme = [](auto&, auto& w_in) { return w_in.quantisation()->scheme()->data(); };
  const auto block = [](auto&, auto& w_in) {
    return w_in.quantisation()->block_shape()->Data() + 16;
  };
  const auto size = [](auto&, auto& w_in) {
    return reinterpret_cast<const char*>(w_in.quantisation()->scales()) + 8;
  };
  EXPECT_ERROR(Altered(features, {"\0", 1}), "lacks the feature packed_tensors");
  EXPECT_ERROR(Altered(scheme, "int3"), "needs the quantisation 'int3'");
  EXPECT_ERROR(Altered(scheme, "int8"), "has 2048 codes in u8, expected u8[2, 64, 32]");
  EXPECT_ERROR(Altered(block, "\x40"), "needs int4 in blocks of [1, 1, 64]");
  EXPECT_ERROR(Altered(size, {"\x08\0", 2}), "has 4 scales, but its blocks are [2, 64, 1]");
}

TEST_F(PackedFile, NeedsScalesOfTheSchemesType) {
  Checkpoint golden = Must(ParseMoe(AsBytes(file_)));
  Quantised tensor = *golden.tensors.at("w_in").quantised;
  tensor.scales.pieces[0].dtype = DType::kF16;
  golden.tensors["w_in"] = TensorOf(tensor);
  const TempDir dir;
  EXPECT_ERROR(WriteMoe(golden, dir / "file"), "has scales in f16, expected bf16");
}

}  // namespace
}  // namespace moe::test
