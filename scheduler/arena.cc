#include "scheduler/arena.h"

#include <algorithm>

#include "ops/base/arithmetic.h"
#include "ops/device/kernel.h"

namespace moe {

int64_t Arena::Allocate(int64_t bytes, StreamKind stream, const Clock& after) {
  bytes = RoundUp(bytes, kBufferAlignment);
  int64_t offset = bytes_;
  if (after != kStart) {
    FreeSpace& own = free_[static_cast<int>(stream)];
    own.Advance(after);
    offset = own.Find(bytes, bytes_);
  }
  for (FreeSpace& space : free_) space.Remove(offset, offset + bytes);
  bytes_ = std::max(bytes_, offset + bytes);
  return offset;
}

void Arena::Release(int64_t offset, int64_t bytes, const Clock& last_use) {
  const int64_t end = offset + RoundUp(bytes, kBufferAlignment);
  for (FreeSpace& space : free_) space.Add(offset, end, last_use);
}

void Arena::FreeSpace::Add(int64_t begin, int64_t end, const Clock& last_use) {
  too_recent_.emplace(begin, Gap{end, last_use});
}

void Arena::FreeSpace::Advance(const Clock& after) {
  for (auto gap = too_recent_.begin(); gap != too_recent_.end();) {
    if (!std::ranges::equal(gap->second.last_use, after, std::less_equal{})) {
      ++gap;
      continue;
    }
    int64_t begin = gap->first;
    int64_t end = gap->second.end;
    gap = too_recent_.erase(gap);
    auto next = runs_.lower_bound(end);
    if (next != runs_.end() && next->first == end) {
      end = next->second;
      next = EraseRun(next);
    }
    if (next != runs_.begin() && std::prev(next)->second == begin) {
      begin = std::prev(next)->first;
      EraseRun(std::prev(next));
    }
    AddRun(begin, end);
  }
}

int64_t Arena::FreeSpace::Find(int64_t bytes, int64_t arena_end) const {
  const auto fit = by_length_.lower_bound({bytes, 0});
  if (fit != by_length_.end()) return fit->second;
  return !runs_.empty() && runs_.rbegin()->second == arena_end ? runs_.rbegin()->first : arena_end;
}

void Arena::FreeSpace::Remove(int64_t begin, int64_t end) {
  // Space is taken from where a gap starts, but that may be within another stream's run.
  for (auto gap = too_recent_.lower_bound(begin); gap != too_recent_.end() && gap->first < end;) {
    if (gap->second.end > end) too_recent_.emplace(end, gap->second);
    gap = too_recent_.erase(gap);
  }
  auto run = runs_.upper_bound(begin);
  if (run != runs_.begin() && std::prev(run)->second > begin) --run;
  while (run != runs_.end() && run->first < end) {
    const auto [first, last] = *run;
    run = EraseRun(run);
    if (first < begin) AddRun(first, begin);
    if (last > end) AddRun(end, last);
  }
}

void Arena::FreeSpace::AddRun(int64_t begin, int64_t end) {
  runs_.emplace(begin, end);
  by_length_.emplace(end - begin, begin);
}

Arena::FreeSpace::Runs::iterator Arena::FreeSpace::EraseRun(Runs::iterator run) {
  by_length_.erase({run->second - run->first, run->first});
  return runs_.erase(run);
}

}  // namespace moe
