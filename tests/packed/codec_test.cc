// The choice of scales and codes.

#include "ops/defs/packed/codec.h"

#include <random>

#include "tests/engine/fixture_model.h"
#include "tests/packed/decode.h"

namespace moe::test {
namespace {

struct RoundTrip {
  RoundTrip(Packing packing, const std::vector<float>& weights)
      : codes(weights.size() / CodesPerByte(packing), 0),
        scales(weights.size() / kPackedGroup * SizeOf(ScaleTypeOf(packing)), 0),
        unpacked(weights.size()) {
    auto* const code_bytes = reinterpret_cast<std::byte*>(codes.data());
    auto* const scale_bytes = reinterpret_cast<std::byte*>(scales.data());
    ChooseScales(packing, weights, scale_bytes);
    PackCodes(packing, weights, scale_bytes, code_bytes);
    Unpack(packing, code_bytes, scale_bytes, unpacked);
  }

  std::string codes, scales;
  std::vector<float> unpacked;
};

std::vector<float> NormalWeights() {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> weights(size_t{512} * kPackedGroup);
  for (float& weight : weights) weight = normal(random);
  return weights;
}

TEST(PackedCodec, GivesEachWeightTheNearestCode) {
  const std::vector<float> weights = NormalWeights();
  for (const Packing packing : kPackings) {
    const RoundTrip trip(packing, weights);
    ASSERT_EQ(trip.unpacked, DecodeWeights(NameOf(packing), trip.codes, trip.scales));
    for (int code = 0; code < (packing == Packing::kInt8 ? 256 : 16); ++code) {
      const int byte = packing == Packing::kInt8 ? code : 0x11 * code;
      const std::string others(trip.codes.size(), static_cast<char>(byte));
      const std::string_view some = std::string_view(others).substr(0, 256);
      for (size_t i = 0; const float other : DecodeWeights(NameOf(packing), some, trip.scales)) {
        ASSERT_LE(std::abs(trip.unpacked[i] - weights[i]), std::abs(other - weights[i]) + 1e-8)
            << NameOf(packing) << " at " << i;
        ++i;
      }
    }
  }
}

// The largest of 32 normal numbers is about 2.37 deviations. Steps of that over 127 or 8, with the
// error of rounding being a step over the root of 12, would leave 0.54% and 8.6%.
TEST(PackedCodec, LosesNoMoreThanPlainRounding) {
  const std::vector<float> weights = NormalWeights();
  EXPECT_LT(RelativeError(RoundTrip(Packing::kInt8, weights).unpacked, weights), 0.0056);
  EXPECT_LT(RelativeError(RoundTrip(Packing::kInt4, weights).unpacked, weights), 0.083);
  EXPECT_LT(RelativeError(RoundTrip(Packing::kMxfp4, weights).unpacked, weights), 0.115);
}

TEST(PackedCodec, Mxfp4ComesBackAsItWas) {
  const std::vector<float> once = RoundTrip(Packing::kMxfp4, NormalWeights()).unpacked;
  EXPECT_EQ(RoundTrip(Packing::kMxfp4, once).unpacked, once);
}

TEST(PackedCodec, KeepsZerosAndHugeWeightsAndMarksTheNonFinite) {
  std::vector<float> weights(size_t{5} * kPackedGroup);
  weights[32] = 1e-38F;
  weights[64] = -1e38F;
  weights[96 + 5] = NAN;
  weights[128 + 31] = -INFINITY;
  for (const Packing packing : kPackings) {
    const std::vector<float> got = RoundTrip(packing, weights).unpacked;
    for (size_t i = 0; i < got.size(); ++i) {
      if (i >= 96) {
        EXPECT_TRUE(std::isnan(got[i])) << NameOf(packing) << " at " << i;
      } else {
        EXPECT_NEAR(got[i], i == 64 ? -1e38F : 0, i == 64 ? 2e37 : 0)
            << NameOf(packing) << " at " << i;
      }
    }
  }
}

}  // namespace
}  // namespace moe::test
