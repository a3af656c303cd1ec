// Runs the fuzz targets without libFuzzer.

#include <gtest/gtest.h>

#include <filesystem>

#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

class Replay : public testing::TestWithParam<const Target*> {
 protected:
  const Target& target_ = *GetParam();
};

TEST_P(Replay, SeedsAreAccepted) {
  const Inputs seeds = target_.seeds();
  ASSERT_FALSE(seeds.empty());
  for (size_t i = 0; i < seeds.size(); ++i) EXPECT_EQ(Try(target_, seeds[i]), OkStatus()) << i;
}

// A mutator whose every result is refused, or none, would teach the fuzzer little.
TEST_P(Replay, SomeMutationsAreAcceptedAndSomeRefused) {
  constexpr int kMutations = 100;
  const Inputs seeds = target_.seeds();
  Mutator mutator(seeds, target_.words);
  int accepted = 0;
  for (int i = 0; i < kMutations; ++i) {
    mutator.Seed(i);
    std::string input = mutator.Pick(seeds);
    target_.mutate(mutator, input);
    EXPECT_NO_THROW(accepted += Try(target_, input).ok() ? 1 : 0) << "mutation " << i;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kMutations);
}

// It runs once main has begun, when all have registered.
std::vector<const Target*> EveryTarget() {
  std::vector<const Target*> targets;
  for (const Target& target : Targets()) targets.push_back(&target);
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, testing::ValuesIn(EveryTarget()),
                         [](const auto& info) { return info.param->name; });

// corpus/TARGET/ holds inputs that once went wrong. A file's ending says what is right.
TEST(FuzzCorpus, FindingsStayMended) {
  int files = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(test::SourceDir() / "tests/fuzz/corpus")) {
    if (entry.is_directory()) continue;
    const std::filesystem::path& file = entry.path();
    SCOPED_TRACE(file);
    const Status status =
        Try(TargetNamed(file.parent_path().filename().string()), test::ReadFile(file));
    EXPECT_EQ(status.ok() ? ".accepted" : ".refused", file.extension()) << status;
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace moe::fuzz
