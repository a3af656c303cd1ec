#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace moe::serve {

// Chooses a job's rank: the one that last saw most of its prompt, and so may have that in its
// cache, unless it has clearly more to do than another.
class Placement {
 public:
  explicit Placement(int ranks);

  int32_t Place(std::span<const int32_t> prompt);
  void End(int32_t rank) { --jobs_[rank]; }

 private:
  struct Sighting {
    uint64_t prefix = 0;
    int32_t rank = 0;
  };

  std::vector<int64_t> jobs_;        // By rank.
  std::vector<Sighting> sightings_;  // By the hash of a prefix; a newer one replaces an older.
};

}  // namespace moe::serve
