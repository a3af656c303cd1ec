#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace moe {

// The memory of the delayed recipe: the largest magnitude that each of `width` operands had in each
// of the last `length` updates. 0 stands for none, as of an expert that got no rows. Only the
// constructor allocates.
class AmaxHistory {
 public:
  AmaxHistory(int64_t width, int64_t length)
      : length_(length), pending_(width), peaks_(width), ring_(length * width) {}

  // Adds a pass to the update that is being gathered. Their order makes no difference.
  void Observe(std::span<const float> amax);
  // Drops what has been gathered.
  void Forget();
  // Makes what has been gathered the newest update, in place of the oldest.
  void Advance();

  // The largest of each operand over the updates, by which the next passes are scaled.
  std::span<const float> Peaks();
  int64_t updates() const { return std::min(advances_, length_); }
  // Counted from the oldest.
  std::span<const float> Update(int64_t index) const;

 private:
  int64_t length_;
  int64_t advances_ = 0;
  std::vector<float> pending_;
  std::vector<float> peaks_;
  std::vector<float> ring_;
};

}  // namespace moe
