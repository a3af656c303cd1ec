#include "serialization/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "serialization/descriptor.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace moe::test {
namespace {

int64_t PagesNotInMemory(std::span<const std::byte> bytes) {
  std::vector<unsigned char> pages(bytes.size() / sysconf(_SC_PAGESIZE));
  EXPECT_EQ(mincore(const_cast<std::byte*>(bytes.data()), bytes.size(), pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) == 0; });
}

TEST(MappedFile, PrefetchReadsMoreThanOneReadAheadWindow) {
  const TempDir folder;
  WriteFile(folder / "cold", std::string(32 << 20, 'x'));
  const Descriptor descriptor(open((folder / "cold").c_str(), O_RDONLY));
  ASSERT_EQ(fsync(descriptor.get()), 0);
  ASSERT_EQ(posix_fadvise(descriptor.get(), 0, 0, POSIX_FADV_DONTNEED), 0);
  const MappedFile file = Must(MapFile(folder / "cold"));
  if (PagesNotInMemory(file.bytes) == 0) GTEST_SKIP() << "this file system keeps files in memory";

  Prefetch(file.bytes);
  for (int wait = 0; wait < 3000 && PagesNotInMemory(file.bytes) > 0; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(PagesNotInMemory(file.bytes), 0);
}

}  // namespace
}  // namespace moe::test
