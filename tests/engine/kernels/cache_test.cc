// The verdicts on disk.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

#include "engine/kernels/devices.h"
#include "serialization/descriptor.h"
#include "tests/engine/kernels/planted.h"

namespace moe::test {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  TargetOptions Options(const fs::path& folder) const {
    TargetOptions options = planted_.Options();
    options.probes.cache = folder;
    return options;
  }

  const Planted planted_{"cpu", {"wrong", "sound"}};
  const TempDir folder_;
  const std::unique_ptr<Device> device_ = Must(moe::OpenDevice(planted_.kind, 1));
  const KernelCache cache_{folder_.path(), *device_};
  const KernelFacts facts_ = {{{"linear:wrong f32 f32", {Verdict::Kind::kFailed, "so\tit\nwas"}},
                               {"linear:sound f32 f32", {Verdict::Kind::kPassed}}}};
};

TEST_F(Cache, GetsWhatProbesFind) {
  Must(LinearVariant(Options(folder_.path())));
  const KernelFacts facts = cache_.Read();
  EXPECT_EQ(facts.verdicts.size(), planted_.verdicts().probes());
  EXPECT_TRUE(facts.verdicts.at("linear:sound f32 f32").passed());
  EXPECT_THAT(facts.verdicts.at("linear:wrong f32 f32").reason,
              testing::HasSubstr("rows are wrong"));
}

TEST_F(Cache, GetsWhatWasFoundBeforeItWasNamed) {
  Must(LinearVariant(planted_.Options()));
  Must(Target::Open(Options(folder_.path())));
  EXPECT_EQ(cache_.Read().verdicts.size(), planted_.verdicts().probes());
}

TEST_F(Cache, SparesTheProbes) {
  Must(cache_.Add(facts_));
  const Warnings warnings;
  EXPECT_EQ(Must(LinearVariant(Options(folder_.path()))), "sound");
  EXPECT_EQ(planted_.state->launches, 0);
  EXPECT_THAT(warnings.lines,
              testing::Contains(testing::HasSubstr("its probe failed: so it was (as cached")));
}

TEST_F(Cache, OfAnotherDeviceIsNotRead) {
  const auto other = Must(moe::OpenDevice(Planted("cpu", planted_.variants).kind, 1));
  const KernelCache others(folder_.path(), *other);
  Must(others.Add(facts_));
  fs::copy_file(others.path(), cache_.path());
  EXPECT_TRUE(cache_.Read().empty());
}

TEST_F(Cache, ThatIsDamagedAnywhereIsIgnoredAndReplaced) {
  Must(cache_.Add(facts_));
  const std::string whole = ReadFile(cache_.path());
  for (size_t at = 0; at + 1 < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {whole.substr(0, at), flipped}) {
      WriteFile(cache_.path(), damaged);
      ASSERT_TRUE(cache_.Read().empty()) << damaged;
    }
  }
  EXPECT_EQ(Must(LinearVariant(Options(folder_.path()))), "sound");
  EXPECT_FALSE(cache_.Read().empty());
}

TEST_F(Cache, ThatCannotBeWrittenDoesNoHarm) {
  WriteFile(folder_ / "file", "mine");
  EXPECT_EQ(Must(LinearVariant(Options(folder_ / "file/below"))), "sound");
  EXPECT_EQ(ReadFile(folder_ / "file"), "mine");
  // Not even root can write there.
  EXPECT_ERROR(KernelCache("/proc/self", *device_).Add(facts_), "/proc/self");
  ASSERT_EQ(mkfifo(cache_.path().c_str(), 0600), 0);
  EXPECT_EQ(Must(LinearVariant(Options(folder_.path()))), "sound");
}

TEST_F(Cache, StaysWholeUnderManyWritersAndALockThatIsNeverFreed) {
  const Descriptor lock(open((folder_ / "lock").c_str(), O_RDONLY | O_CREAT, 0600));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
  Must(cache_.Add(facts_));
  std::vector<std::jthread> writers(8);
  for (int i = 0; i < 8; ++i) {
    writers[i] = std::jthread([&, i] {
      for (int round = 0; round < 3; ++round) {
        EXPECT_OK(cache_.Add({.choices = {{Cat("problem ", i), "sound"}}}));
        EXPECT_EQ(cache_.Read().verdicts.size(), 2);
      }
    });
  }
}

TEST_F(Cache, KeepsTheNewestFilesAndAllThatAreNotItsOwn) {
  WriteFile(folder_ / "kernels-notes.txt", "mine");
  for (int i = 0; i < 70; ++i) {
    const fs::path old = folder_ / Cat("kernels-00000000000000", 10 + i, ".txt");
    WriteFile(old, "");
    fs::last_write_time(old, fs::file_time_type::clock::now() - std::chrono::hours(i));
  }
  Must(cache_.Add(facts_));
  EXPECT_TRUE(fs::exists(folder_ / "kernels-0000000000000073.txt"));
  EXPECT_FALSE(fs::exists(folder_ / "kernels-0000000000000074.txt"));
  EXPECT_EQ(ReadFile(folder_ / "kernels-notes.txt"), "mine");
}

}  // namespace
}  // namespace moe::test
