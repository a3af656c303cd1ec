#include "ops/cpu/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <new>
#include <optional>
#include <set>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

#include "ops/base/arithmetic.h"
#include "ops/base/cat.h"

namespace moe::cpu {
namespace {

using Path = std::filesystem::path;

// What follows `key` and any colons and blanks, on the first line that starts with it.
std::string Field(const Path& file, std::string_view key = "") {
  errno = 0;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(": \t", key.size()), line.size()));
  }
  // A stream hides this, and the machine would pass for another one.
  if (errno == ENOMEM) throw std::bad_alloc();
  return "";
}

// Nothing for a missing field, and for a word such as "max".
std::optional<int64_t> Number(const std::string& text, int position = 0) {
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  int64_t number = 0;
  for (int i = 0; i <= position; ++i) words >> number;
  return words ? std::optional(number) : std::nullopt;
}

// The folders whose limits bind this process: its control group and those above it. Version 1 has
// a tree for each controller, and version 2 one tree, listed with no controller.
std::vector<Path> ControlGroups(const Path& root, std::string_view controller) {
  std::vector<Path> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    const bool listed = Cat(",", controllers, ",").find(Cat(",", controller, ",")) != id.npos;
    if (!listed && !controllers.empty()) continue;
    // With no slash at its end, from which libstdc++'s operator/ cannot unwind if memory runs out.
    groups.push_back(root / Cat("sys/fs/cgroup", controllers.empty() ? "" : "/", controllers));
    for (const Path& name : Path(group).relative_path()) {
      if (!name.empty()) groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

struct MemoryFiles {
  std::string_view limit;
  std::string_view usage;
  std::string_view statistics_prefix;
};

std::optional<int64_t> Headroom(const Path& group, const MemoryFiles& files) {
  const std::optional<int64_t> limit = Number(Field(group / files.limit));
  if (!limit) return std::nullopt;
  int64_t used = Number(Field(group / files.usage)).value_or(0);
  // The usage counts cached files, which give way on demand.
  for (const std::string_view cache : {"active_file ", "inactive_file "}) {
    used -= Number(Field(group / "memory.stat", Cat(files.statistics_prefix, cache))).value_or(0);
  }
  return *limit - std::max<int64_t>(used, 0);
}

std::optional<int64_t> CoreQuota(const Path& group) {
  std::string quota = Field(group / "cpu.max");
  if (quota.empty()) {
    quota = Cat(Field(group / "cpu.cfs_quota_us"), " ", Field(group / "cpu.cfs_period_us"));
  }
  const int64_t time = Number(quota, 0).value_or(0);
  const int64_t period = Number(quota, 1).value_or(0);
  return time > 0 && period > 0 ? std::optional(CeilDiv(time, period)) : std::nullopt;
}

}  // namespace

std::string Machine::ProcessorName() const {
  std::string name = Field(root_ / "proc/cpuinfo", "model name");
  name.erase(name.find_last_not_of(' ') + 1);
  return name.empty() ? "CPU" : name;
}

int Machine::UsableCores() const {
  int64_t cores = std::thread::hardware_concurrency();
  if (cpu_set_t mask; sched_getaffinity(0, sizeof(mask), &mask) == 0) {
    // Two threads of one core share its vector units and caches, so the second adds only waiting.
    std::set<std::string> distinct;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &mask)) continue;
      const std::string siblings =
          Field(root_ / Cat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
      distinct.insert(siblings.empty() ? Cat(cpu) : siblings);
    }
    cores = std::ssize(distinct);
  }
  for (const Path& group : ControlGroups(root_, "cpu")) {
    cores = std::min(cores, CoreQuota(group).value_or(cores));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t Machine::FreeBytes() const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const std::optional<int64_t> available = Number(Field(root_ / "proc/meminfo", "MemAvailable"));
  int64_t free = available ? *available * 1024 : sysconf(_SC_AVPHYS_PAGES) * page;

  for (const Path& group : ControlGroups(root_, "memory")) {
    for (const MemoryFiles& files :
         {MemoryFiles{"memory.max", "memory.current", ""},
          MemoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
      free = std::min(free, Headroom(group, files).value_or(free));
    }
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur <= INT64_MAX) {
    const int64_t mapped = Number(Field(root_ / "proc/self/statm")).value_or(0) * page;
    free = std::min(free, static_cast<int64_t>(limit.rlim_cur) - mapped);
  }
  return std::max<int64_t>(free, 0);
}

}  // namespace moe::cpu
