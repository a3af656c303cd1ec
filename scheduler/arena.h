#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "graph/graph.h"

namespace moe {

// For each stream, the index of a node on it; -1 is before the first.
using Clock = std::array<int, kStreamCount>;
inline constexpr Clock kStart = {-1, -1};

// Places buffers in one block of memory as a plan's nodes go by. Space is handed out again only to
// a node that is known to run after the space's last users on every stream.
class Arena {
 public:
  // `after` holds the last node of each stream that has finished when the new owner starts.
  int64_t Allocate(int64_t bytes, const Clock& after);
  void Release(int64_t offset, const Clock& last_use);

  int64_t bytes() const { return bytes_; }

 private:
  struct Gap {
    int64_t bytes;
    Clock last_use;
  };

  std::map<int64_t, Gap> gaps_;
  std::map<int64_t, int64_t> lengths_;  // Of the buffers in use.
  int64_t bytes_ = 0;
};

}  // namespace moe
