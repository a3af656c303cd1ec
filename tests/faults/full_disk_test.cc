// The disk fills up at each call in turn that writes, syncs, closes or names a file.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <string>

#include "tests/apps/command.h"
#include "tests/faults/disk.h"
#include "tests/faults/sweep.h"
#include "tests/faults/tiny_model.h"
#include "tests/faults/writing.h"

namespace moe::test {
namespace {

constexpr char kDiskIsFull[] = "No space left on device";

// A named file stands in for a nameless one, and the other two come when the data is on disk.
bool MayBeSurvived(std::string_view call) {
  return call == "open a nameless file" || call == "close" || call == "sync a folder";
}

void FillDiskWhile(const Writing& writing) {
  const std::filesystem::path& folder = writing.folder->path();
  const Snapshot before = SnapshotOf(folder);
  ASSERT_EQ(writing.call(), nullptr);
  const Snapshot after = SnapshotOf(folder);
  Restore(folder, before);

  std::set<std::string> refused;
  for (const int kind : {0, 1, 2, 3}) {
    for (DiskFault fault{0, (kind & 1) != 0, (kind & 2) != 0};; ++fault.place) {
      StartDiskFault(fault);
      const Result<void> result = internal::Check(writing.call());
      const DiskReport report = StopDiskFault();
      SCOPED_TRACE(testing::Message() << "call " << fault.place << " (" << report.refused
                                      << ") with a fault of kind " << kind);
      ASSERT_THAT(Differences(SnapshotOf(folder), result ? after : before), testing::IsEmpty());
      if (result) Restore(folder, before);
      if (fault.place >= report.calls) {
        ASSERT_TRUE(result.ok()) << result.error().what();
        break;
      }
      refused.insert(report.refused);
      if (result) {
        ASSERT_TRUE(MayBeSurvived(report.refused));
        continue;
      }
      ASSERT_EQ(result.error().code(), MOE_UNAVAILABLE);
      ASSERT_THAT(result.error().what(), testing::HasSubstr(kDiskIsFull));
      ASSERT_THAT(result.error().what(), testing::HasSubstr("model"));
    }
  }
  EXPECT_THAT(refused, testing::IsSupersetOf(
                           {"create", "ftruncate", "write", "sync", "link", "rename", "close"}));
}

TEST(FullDiskWhile, Importing) { FillDiskWhile(ImportOverAFile()); }
TEST(FullDiskWhile, ExportingOverAModel) { FillDiskWhile(ExportOverAModel()); }
TEST(FullDiskWhile, ExportingToANewFolder) { FillDiskWhile(ExportToANewFolder()); }
TEST(FullDiskWhile, SavingATrainer) { FillDiskWhile(SaveATrainerOverAFile()); }

class FullDiskUnderTheBinary : public CommandTest {
 protected:
  FullDiskUnderTheBinary() {
    TinyModel().Export(folder_ / "source").value();
    std::filesystem::create_directory(out_);
  }

  // The tests above meet every call, so this takes only some unless the large tests run.
  void FillDiskDuring(const Words& arguments) {
    const Snapshot before = SnapshotOf(out_);
    Output(arguments);
    const Snapshot after = SnapshotOf(out_);
    int failures = 0;
    // It ends when the disk lasts to the end.
    for (int place = 0;; place += RunsLargeTests() ? 1 : 3) {
      SCOPED_TRACE(testing::Message() << "call " << place);
      Restore(out_, before);
      const Outcome outcome = Engine(arguments, {.environment = FullFrom(place)});
      const bool succeeded = outcome.status == 0;
      ASSERT_THAT(Differences(SnapshotOf(out_), succeeded ? after : before), testing::IsEmpty());
      if (succeeded) break;
      ASSERT_EQ(outcome.status, 1) << outcome.err;
      ASSERT_THAT(outcome.err,
                  testing::ContainsRegex(std::string("engine: 'out/model.*") + kDiskIsFull));
      ++failures;
    }
    EXPECT_GT(failures, 3);
  }

  const std::filesystem::path out_ = folder_ / "out";

 private:
  static Words FullFrom(int place) {
    Dl_info library = {};
    dladdr(reinterpret_cast<void*>(&StartDiskFault), &library);
    return {"LD_PRELOAD=" + std::filesystem::absolute(library.dli_fname).string(),
            "ENGINE_TEST_DISK_FAULT=" + std::to_string(place) + " 1 0",
            "ASAN_OPTIONS=verify_asan_link_order=0"};
  }
};

TEST_F(FullDiskUnderTheBinary, Import) {
  TinyModel(1).Save(out_ / "model.moe").value();
  FillDiskDuring({"import", "source", "-o", "out/model.moe"});
}

TEST_F(FullDiskUnderTheBinary, Export) {
  PutEarlierModel(out_ / "model");
  FillDiskDuring({"export", "source", "-o", "out/model"});
}

TEST_F(FullDiskUnderTheBinary, Train) {
  TinyModel(1).Save(out_ / "model.moe").value();
  WriteFile(folder_ / "data.txt", "The disk fills up while the first step is being saved.\n");
  FillDiskDuring({"train", "source", "--data=data.txt", "--steps=1", "--batch=1", "--length=8",
                  "--device=cpu", "--threads=1", "--overwrite", "-o", "out/model.moe"});
}

}  // namespace
}  // namespace moe::test
