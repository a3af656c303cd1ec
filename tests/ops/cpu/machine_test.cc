#include "ops/cpu/machine.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ops/base/cat.h"
#include "tests/support/files.h"

namespace moe::cpu {
namespace {

class FakeMachine : public testing::Test {
 protected:
  FakeMachine() { Write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:  8000 kB\n"); }

  void Write(std::string_view file, std::string_view text) {
    std::filesystem::create_directories((root_ / file).parent_path());
    test::WriteFile(root_ / file, text);
  }

  test::TempDir root_;
  Machine machine_{root_.path()};
};

TEST_F(FakeMachine, NamesTheProcessor) {
  EXPECT_EQ(machine_.ProcessorName(), "CPU");
  Write("proc/cpuinfo", "model\t\t: 1\nmodel name\t: Fast 9000  \n");
  EXPECT_EQ(machine_.ProcessorName(), "Fast 9000");
}

TEST_F(FakeMachine, TakesTheTightestGroupAboveItAndCountsCachedFilesAsFree) {
  EXPECT_EQ(machine_.FreeBytes(), 8000 * 1024);
  Write("proc/self/cgroup", "0::/outer/inner\n");
  Write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  Write("sys/fs/cgroup/outer/memory.max", "5000\n");
  Write("sys/fs/cgroup/outer/memory.current", "3000\n");
  Write("sys/fs/cgroup/outer/memory.stat", "anon 2300\ninactive_file 500\nactive_file 200\n");
  EXPECT_EQ(machine_.FreeBytes(), 2700);
}

TEST_F(FakeMachine, ReadsVersionOneGroups) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n");
  Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  Write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(machine_.FreeBytes(), 4000);
  EXPECT_EQ(machine_.UsableCores(), 1);
}

TEST_F(FakeMachine, HeedsTheLimitOnAddressSpace) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &before), 0);
  // Too high to disturb this process, and too low for the one described here.
  rlimit lowered = before;
  lowered.rlim_cur = std::min<rlim_t>(before.rlim_cur, rlim_t{1} << 60);
  Write("proc/self/statm", Cat(lowered.rlim_cur / getpagesize() - 3, " 10 10\n"));
  ASSERT_EQ(setrlimit(RLIMIT_AS, &lowered), 0);
  EXPECT_EQ(machine_.FreeBytes() / getpagesize(), 3);
  ASSERT_EQ(setrlimit(RLIMIT_AS, &before), 0);
}

TEST_F(FakeMachine, HoldsCoresToTheQuota) {
  Write("proc/self/cgroup", "0::/\n");
  Write("sys/fs/cgroup/cpu.max", "100000 100000\n");
  EXPECT_EQ(machine_.UsableCores(), 1);
}

TEST_F(FakeMachine, CountsTheThreadsOfACoreOnce) {
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof(mask), &mask), 0);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    Write(Cat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"), "0-1023\n");
  }
  EXPECT_EQ(machine_.UsableCores(), 1);
}

}  // namespace
}  // namespace moe::cpu
