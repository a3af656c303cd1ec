#include "scheduler/arena.h"

#include <algorithm>
#include <limits>

#include "ops/base/arithmetic.h"
#include "ops/device/kernel.h"

namespace moe {

int64_t Arena::Allocate(int64_t bytes, const Clock& after) {
  bytes = RoundUp(bytes, kBufferAlignment);

  // Take the shortest run of adjacent usable gaps that is long enough. Failing that grow the
  // arena, from the start of a run that reaches its end.
  int64_t offset = bytes_;
  int64_t shortest = std::numeric_limits<int64_t>::max();
  for (auto gap = gaps_.begin(); gap != gaps_.end();) {
    const int64_t begin = gap->first;
    int64_t end = begin;
    while (gap != gaps_.end() && gap->first == end &&
           std::ranges::equal(gap->second.last_use, after, std::less_equal{})) {
      end += (gap++)->second.bytes;
    }
    if (end == begin) {
      ++gap;
    } else if (end - begin >= bytes && end - begin < shortest) {
      offset = begin;
      shortest = end - begin;
    } else if (end == bytes_ && offset == bytes_) {
      offset = begin;
    }
  }

  const int64_t end = offset + bytes;
  for (auto gap = gaps_.find(offset); gap != gaps_.end() && gap->first < end;) {
    const int64_t rest = gap->first + gap->second.bytes - end;
    if (rest > 0) gaps_.emplace(end, Gap{rest, gap->second.last_use});
    gap = gaps_.erase(gap);
  }
  bytes_ = std::max(bytes_, end);
  lengths_[offset] = bytes;
  return offset;
}

void Arena::Release(int64_t offset, const Clock& last_use) {
  gaps_.emplace(offset, Gap{lengths_.extract(offset).mapped(), last_use});
}

}  // namespace moe
