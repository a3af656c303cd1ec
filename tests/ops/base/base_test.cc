#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "ops/base/attributes.h"
#include "ops/base/logging.h"
#include "ops/base/tensor.h"
#include "tests/support/status.h"

namespace moe {
namespace {

TEST(DType, Bf16RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(FloatToBf16(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(FloatToBf16(1 + 0x3p-8F), 0x3F82);
  EXPECT_EQ(FloatToBf16(1 + 0x1p-8F + 0x1p-20F), 0x3F81);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(3.4e38F)), INFINITY);
  EXPECT_TRUE(std::isnan(Bf16ToFloat(FloatToBf16(std::bit_cast<float>(0x7F800001)))));
}

TEST(DType, ConvertsAtAnyAlignment) {
  const std::array values = {1.5F, -0.25F, 2048.F};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    std::array<char, 13> bytes{};
    std::array<float, 3> back{};
    Convert(DType::kF32, values.data(), dtype, bytes.data() + 1, 3);
    Convert(dtype, bytes.data() + 1, DType::kF32, back.data(), 3);
    EXPECT_EQ(back, values) << dtype;
  }
}

TEST(DType, NarrowingAnIntegerSaturates) {
  const std::array<int64_t, 3> wide = {INT64_MIN, -5, int64_t{1} << 32};
  std::array<int32_t, 3> narrow{};
  Convert(DType::kI64, wide.data(), DType::kI32, narrow.data(), 3);
  EXPECT_THAT(narrow, testing::ElementsAre(INT32_MIN, -5, INT32_MAX));
}

TEST(DType, NamesParseBack) {
  EXPECT_EQ(ParseDType(NameOf(DType::kBF16)), DType::kBF16);
  EXPECT_EQ(ParseDType("f64"), std::nullopt);
  EXPECT_EQ(ParseSymbol(NameOf(Symbol::kTableEntries)), Symbol::kTableEntries);
  EXPECT_EQ(ParseSymbol("rows"), std::nullopt);
}

TEST(Shape, ResolvesItsSymbolInSixtyFourBits) {
  const TensorType rows{DType::kBF16, {8, 4096}, Symbol::kTokens};
  Sizes sizes;
  sizes[Symbol::kTokens] = 65537;
  EXPECT_EQ(rows.Resolve(sizes), Dims({524296, 4096}));
  EXPECT_EQ(rows.Bytes(sizes), 4295032832);
  EXPECT_EQ(Cat(rows), "bf16[8*tokens, 4096]");
}

TEST(Tensor, CountsLiveRows) {
  Tensor tensor{.dims = {32, 3, 5}};
  EXPECT_EQ(tensor.columns(), 15);
  EXPECT_EQ(tensor.rows().Live(), 32);
  const int32_t tokens = 3;
  tensor.live_count = &tokens;
  tensor.rows_per_count = 8;
  EXPECT_EQ(tensor.rows().Live(), 24);
  EXPECT_EQ(Tensor().bytes(), 0);
}

TEST(Attributes, GiveZeroForAMissingNameOrAnotherType) {
  const Attributes attributes = {{"top_k", int64_t{8}}};
  EXPECT_EQ(attributes.Int("top_k"), 8);
  EXPECT_EQ(attributes.Float("top_k"), 0);
  EXPECT_EQ(attributes.String("score"), "");
}

TEST(Attributes, AChangeLeavesEveryCopyAlone) {
  const Attributes original = {{"top_k", int64_t{8}}, {"training.steps", int64_t{3}}};
  std::vector<Attributes> copies(5, original);
  copies[0]["top_k"] = int64_t{2};
  copies[1].insert({{"top_k", int64_t{2}}, {"scale", 0.5}});
  copies[2].erase("top_k");
  copies[3].EraseStartingWith("training.");
  EXPECT_EQ(copies[0].Int("top_k"), 2);
  EXPECT_EQ(copies[1].Int("top_k"), 8);
  EXPECT_EQ(copies[1].Float("scale"), 0.5);
  EXPECT_FALSE(copies[2].contains("top_k"));
  EXPECT_TRUE(copies[3] == Attributes({{"top_k", int64_t{8}}}));
  EXPECT_TRUE(copies[4] == Attributes({{"top_k", int64_t{8}}, {"training.steps", int64_t{3}}}));
}

TEST(Status, AddsContextAndKeepsTheCode) {
  EXPECT_OK(Within("file", OkStatus()));
  EXPECT_EQ(Within("file", Corrupt("byte ", 7)), Corrupt("file: byte 7"));
}

TEST(Status, QuotesOnOneShortLine) {
  EXPECT_EQ(Quoted("a\nb"), "'a\\nb'");
  EXPECT_EQ(Quoted(std::string(199, 'a') + "é"), "'" + std::string(199, 'a') + "...'");
  EXPECT_EQ(ByteCount(1023), "1023 B");
  EXPECT_EQ(ByteCount(3 << 29), "1.50 GiB");
}

TEST(Logging, ReachesTheHandlerAndNothingElse) {
  std::vector<std::string> lines;
  testing::internal::CaptureStderr();
  SetLogHandler([&](Severity, std::string_view line) { lines.emplace_back(line); });
  Log(Severity::kWarning, "expert ", 3);
  SetLogHandler(nullptr);
  Log(Severity::kWarning, "unheard");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(lines, testing::ElementsAre("expert 3"));
}

}  // namespace
}  // namespace moe
