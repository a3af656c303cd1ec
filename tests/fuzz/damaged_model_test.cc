// No damage to a model file makes opening, loading, planning or a step crash, hang or fill memory.

#include <gtest/gtest.h>

#include <algorithm>
#include <ctime>

#include "serialization/moe_layout.h"
#include "tests/fuzz/model_encoder.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

constexpr int64_t kMemoryCap = int64_t{1} << 30;
constexpr double kCpuSecondsCap = 2;
constexpr int kMutatedFiles = 10'000;
constexpr int kMutationShards = 4;

// Resident and reserved, since an allocation that is never touched would not be resident. A limit
// cannot be set instead: a sanitizer reserves terabytes before the test begins.
class MemoryWatch {
 public:
  void ExpectWithinCap() const {
    EXPECT_LT(Kibibytes("VmHWM:") << 10, kMemoryCap);
    EXPECT_LT((Kibibytes("VmPeak:") - peak_before_) << 10, kMemoryCap);
  }

 private:
  static int64_t Kibibytes(std::string_view field) {
    const std::string status = test::ReadFile("/proc/self/status");
    return std::stoll(status.substr(status.find(field) + field.size()));
  }

  int64_t peak_before_ = Kibibytes("VmPeak:");
};

class DamagedModel : public testing::TestWithParam<int> {
 protected:
  void TearDown() override { memory_.ExpectWithinCap(); }

  // Whether it ran.
  bool ExpectResultOrClearError(const std::string& file, const std::string& label) const {
    SCOPED_TRACE(label);
    const std::clock_t start = std::clock();
    Status status = Internal("it threw");
    EXPECT_NO_THROW(status = Try(target_, file));
    EXPECT_LT(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC, kCpuSecondsCap);
    EXPECT_TRUE(std::ranges::none_of(status.message(), [](unsigned char c) { return c < ' '; }))
        << status;
    return status.ok();
  }

  const Target& target_ = TargetNamed("moe");
  const Inputs seeds_ = target_.seeds();
  MemoryWatch memory_;
};

TEST_F(DamagedModel, EveryTruncationIsRefused) {
  const std::string& whole = seeds_.front();
  ASSERT_TRUE(ExpectResultOrClearError(whole, "the whole file"));
  for (size_t size = 0; size < whole.size(); ++size) {
    std::string file = whole.substr(0, size);
    EXPECT_FALSE(ExpectResultOrClearError(file, Cat(size, " bytes"))) << size;
    // With a header to match, only the padding of the last tensor can go unmissed.
    SealModelFile(file);
    const bool ran = ExpectResultOrClearError(file, Cat(size, " bytes, sealed"));
    EXPECT_TRUE(!ran || size + kMoeAlignment > whole.size()) << size;
  }
}

TEST_P(DamagedModel, MutationsGiveAResultOrAClearError) {
  Mutator mutator(seeds_, target_.words);
  int ran = 0;
  for (int seed = GetParam(); seed < kMutatedFiles; seed += kMutationShards) {
    mutator.Seed(seed);
    std::string file = mutator.Pick(seeds_);
    for (size_t changes = 1 + mutator.Below(3); changes > 0; --changes) {
      target_.mutate(mutator, file);
    }
    ran += ExpectResultOrClearError(file, Cat("seed ", seed)) ? 1 : 0;
  }
  // Hardly any would, if the checksums were stale.
  EXPECT_GT(ran, kMutatedFiles / kMutationShards / 10);
}

INSTANTIATE_TEST_SUITE_P(Shard, DamagedModel, testing::Range(0, kMutationShards));

}  // namespace
}  // namespace moe::fuzz
