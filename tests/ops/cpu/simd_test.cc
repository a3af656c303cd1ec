// What the conformance cases' tolerance would hide.

#include "ops/cpu/highway/simd.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <vector>

namespace moe::cpu::highway {
namespace {

TEST(Simd, NarrowsAsTheScalarRuleDoes) {
  std::vector<float> values;
  for (uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const uint32_t low : {0x0000, 0x0001, 0x7FFF, 0x8000, 0x8001, 0xFFFF}) {
      values.push_back(std::bit_cast<float>(high << 16 | low));
    }
  }
  std::vector<uint16_t> narrowed(values.size());
  BestSimd().narrow(values.data(), DType::kBF16, reinterpret_cast<std::byte*>(narrowed.data()),
                    std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(narrowed[i], FloatToBf16(values[i])) << i;
}

TEST(Simd, ExponentialIsGoodToAFewUlp) {
  std::vector<float> x;
  for (int i = -80000; i <= 80000; ++i) x.push_back(i * 0.000999F);
  std::vector<float> y = x;
  BestSimd().exponentiate(y.data(), 0, 1, std::ssize(y));
  for (size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(y[i] / std::exp(double{x[i]}), 1, 4e-7) << x[i];

  float edges[] = {-INFINITY, -1e30, 0, NAN};
  BestSimd().exponentiate(edges, 0, 1, 4);
  EXPECT_EQ(edges[0], 0);
  EXPECT_EQ(edges[1], 0);
  EXPECT_EQ(edges[2], 1);
  EXPECT_TRUE(std::isnan(edges[3]));
}

TEST(Simd, TheLargestOfNoNumberIsMinusInfinityOnEveryTarget) {
  const std::vector<float> x = {NAN, -INFINITY, NAN};
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    EXPECT_EQ(BestSimd().largest(x.data(), std::ssize(x)), -INFINITY) << targets;
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace moe::cpu::highway
