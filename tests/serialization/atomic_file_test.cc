#include "serialization/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>

#include "serialization/mapped_file.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::ElementsAre;

Status ReplaceAtomically(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file;
  MOE_RETURN_IF_ERROR(file.Open(path, std::ssize(text)));
  MOE_RETURN_IF_ERROR(file.Write(0, AsBytes(text)));
  return file.Commit();
}

TEST(AtomicFile, AKillLeavesTheEarlierFileAndNothingForLong) {
  const TempDir dir;
  WriteFile(dir / "model", "earlier");
  const pid_t writer = fork();
  ASSERT_GE(writer, 0);
  if (writer == 0) {
    AtomicFile file;
    if (file.Open(dir / "model", 100).ok() && file.Write(0, AsBytes("half")).ok()) raise(SIGKILL);
    _exit(1);
  }
  int status = 0;
  ASSERT_EQ(waitpid(writer, &status, 0), writer);
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(ReadFile(dir / "model"), "earlier");
  ASSERT_OK(ReplaceAtomically(dir / "model", "later"));
  EXPECT_EQ(ReadFile(dir / "model"), "later");
  EXPECT_THAT(Listing(dir.path()), ElementsAre("model"));
}

TEST(AtomicFile, RemovesOnlyTheTemporariesOfDeadWriters) {
  const TempDir dir;
  const auto yesterday = std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
  WriteFile(dir / ".partial-model-1-2-3", "dead");
  WriteFile(dir / ".partial-recent-1-2-3", "perhaps alive on another machine");
  for (const char* name : {".partial-old-1-2-3", ".partial-model-4-5-6", ".partial-model-notes"}) {
    WriteFile(dir / name, "old");
    std::filesystem::last_write_time(dir / name, yesterday);
  }
  const Descriptor alive(open((dir / ".partial-model-4-5-6").c_str(), O_WRONLY));
  ASSERT_EQ(flock(alive.get(), LOCK_EX), 0);
  ASSERT_OK(ReplaceAtomically(dir / "model", "new"));
  EXPECT_THAT(Listing(dir.path()), ElementsAre(".partial-model-4-5-6", ".partial-model-notes",
                                               ".partial-recent-1-2-3", "model"));
}

}  // namespace
}  // namespace moe::test
