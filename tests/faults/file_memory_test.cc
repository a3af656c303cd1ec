// Memory runs out while a model is read or written.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tuple>

#include "engine/experimental/tools.h"
#include "tests/faults/sweep.h"
#include "tests/faults/tiny_model.h"
#include "tests/faults/writing.h"

namespace moe::test {
namespace {

using Opener = moe_error* (*)(const char* path, moe_checkpoint** checkpoint);

void FailWhileOpening(const std::filesystem::path& path, Opener open = moe_checkpoint_open) {
  const auto outline = [](const Checkpoint& checkpoint) {
    const CheckpointInfo info = checkpoint.info();
    return std::tuple(experimental::PrintGraph(checkpoint).value(), std::string(info.family),
                      info.parameters, info.stored_bytes, info.context_length);
  };
  moe_checkpoint* opened = nullptr;
  internal::Check(open(path.c_str(), &opened)).value();
  const auto expected = outline(Checkpoint(opened));
  FailEachAllocation({[&] { return open(path.c_str(), &opened); },
                      [&] { EXPECT_EQ(outline(Checkpoint(opened)), expected); },
                      [&] { EXPECT_EQ(opened, nullptr); }},
                     200);
}

void FailWhileWriting(const Writing& writing) {
  const std::filesystem::path& folder = writing.folder->path();
  const Snapshot before = SnapshotOf(folder);
  ASSERT_EQ(writing.call(), nullptr);
  const Snapshot after = SnapshotOf(folder);
  ASSERT_THAT(Differences(before, after), testing::Not(testing::IsEmpty()));
  Restore(folder, before);
  const auto check_and_restore = [&] {
    EXPECT_THAT(Differences(SnapshotOf(folder), after), testing::IsEmpty());
    Restore(folder, before);
  };
  FailEachAllocation(
      {writing.call, check_and_restore,
       [&] { EXPECT_THAT(Differences(SnapshotOf(folder), before), testing::IsEmpty()); }},
      60);
}

TEST(OutOfMemoryWhile, OpeningAFile) {
  const TempDir folder;
  TinyModel().Save(folder / "model.moe").value();
  FailWhileOpening(folder / "model.moe");
}

TEST(OutOfMemoryWhile, OpeningAFolder) {
  const TempDir folder;
  TinyModel().Export(folder.path()).value();
  FailWhileOpening(folder / "");
}

TEST(OutOfMemoryWhile, DrawingANewModel) {
  const TempDir folder;
  TinyModel().Export(folder / "model").value();
  std::filesystem::copy(folder / "model/config.json", folder.path());
  FailWhileOpening(folder / "", [](const char* path, moe_checkpoint** checkpoint) {
    return moe_checkpoint_from_config(path, 0, checkpoint);
  });
}

TEST(OutOfMemoryWhile, Importing) { FailWhileWriting(ImportOverAFile()); }
TEST(OutOfMemoryWhile, ExportingOverAModel) { FailWhileWriting(ExportOverAModel()); }
TEST(OutOfMemoryWhile, ExportingToANewFolder) { FailWhileWriting(ExportToANewFolder()); }
TEST(OutOfMemoryWhile, SavingATrainer) { FailWhileWriting(SaveATrainerOverAFile()); }

}  // namespace
}  // namespace moe::test
