#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "graph/graph.h"

namespace moe {

// For each stream, the index of a node on it; -1 is before the first.
using Clock = std::array<int, kStreamCount>;
inline constexpr Clock kStart = {-1, -1};

// Places buffers in one block of memory as a plan's nodes go by. Space is handed out again only to
// a node that is known to run after the space's last users on every stream.
class Arena {
 public:
  // `after` holds the last node of each stream that has finished when the new owner starts on
  // `stream`. It never goes back on one stream, except to kStart for space that no one has used.
  int64_t Allocate(int64_t bytes, StreamKind stream, const Clock& after);
  void Release(int64_t offset, int64_t bytes, const Clock& last_use);

  int64_t bytes() const { return bytes_; }

 private:
  // The free space as one stream sees it. What it may use once it may use ever after, so adjacent
  // gaps of that are joined into runs, and no search goes through them all.
  class FreeSpace {
   public:
    void Add(int64_t begin, int64_t end, const Clock& last_use);
    void Advance(const Clock& after);
    // The start of the shortest run that is long enough. Failing that, where the arena must grow
    // from: the start of a run that reaches `arena_end`, or that end.
    int64_t Find(int64_t bytes, int64_t arena_end) const;
    void Remove(int64_t begin, int64_t end);

   private:
    struct Gap {
      int64_t end;
      Clock last_use;
    };
    using Runs = std::map<int64_t, int64_t>;  // Each one's end, by its start.

    void AddRun(int64_t begin, int64_t end);
    Runs::iterator EraseRun(Runs::iterator run);

    std::map<int64_t, Gap> too_recent_;
    Runs runs_;
    std::set<std::pair<int64_t, int64_t>> by_length_;  // Each run's length and start.
  };

  std::array<FreeSpace, kStreamCount> free_;
  int64_t bytes_ = 0;
};

}  // namespace moe
