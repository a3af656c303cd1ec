#include "ops/base/fp8.h"

#include <gtest/gtest.h>

#include <array>
#include <cfloat>
#include <cmath>
#include <sstream>

#include "tests/support/files.h"

namespace moe {
namespace {

// make_casts.py says what a line holds.
TEST(Fp8, CastsAsPyTorchDoesAtEveryCodeAndTie) {
  std::istringstream lines(test::ReadFile(test::Fixture("fp8/casts.txt")));
  int codes = 0, ties = 0;
  for (std::string line; std::getline(lines, line); ++codes) {
    SCOPED_TRACE(line);
    std::istringstream fields(line);
    std::string name;
    uint32_t code = 0, bits = 0;
    fields >> name >> std::hex >> code >> bits;
    const DType format = name == "e4m3" ? DType::kE4M3 : DType::kE5M2;
    const auto value = std::bit_cast<float>(bits);
    if (std::isnan(value)) {
      EXPECT_TRUE(std::isnan(Fp8ToFloat(code, format)));
      continue;
    }
    EXPECT_EQ(std::bit_cast<uint32_t>(Fp8ToFloat(code, format)), bits);
    if (std::isinf(value)) continue;
    EXPECT_EQ(FloatToFp8(value, format), code);

    uint32_t tie = 0;
    std::array<uint32_t, 3> around{};
    if (!(fields >> tie >> around[0] >> around[1] >> around[2])) continue;
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(FloatToFp8(std::bit_cast<float>(tie + i - 1), format), around[i]) << i;
    }
    ++ties;
  }
  EXPECT_EQ(codes, 2 * 256);
  EXPECT_EQ(ties, 2 * (0x7E + 0x7B));
}

// PyTorch's casts overflow here.
TEST(Fp8, SaturatesAndKeepsNan) {
  for (const float large : {61440.F, 1e9F, FLT_MAX, INFINITY}) {
    EXPECT_EQ(FloatToFp8(large, DType::kE4M3), 0x7E);
    EXPECT_EQ(FloatToFp8(-large, DType::kE4M3), 0xFE);
    EXPECT_EQ(FloatToFp8(large, DType::kE5M2), 0x7B);
    EXPECT_EQ(FloatToFp8(-large, DType::kE5M2), 0xFB);
  }
  EXPECT_EQ(FloatToFp8(480, DType::kE4M3), 0x7E);
  for (const DType format : {DType::kE4M3, DType::kE5M2}) {
    EXPECT_TRUE(std::isnan(Fp8ToFloat(FloatToFp8(-NAN, format), format)));
    EXPECT_EQ(FloatToFp8(FLT_TRUE_MIN, format), 0);
  }
}

}  // namespace
}  // namespace moe
