#include "engine/train/amax_history.h"

#include <algorithm>

namespace moe {
namespace {

void RaiseTo(std::span<const float> amax, std::vector<float>& peaks) {
  for (size_t i = 0; i < peaks.size(); ++i) peaks[i] = std::max(peaks[i], amax[i]);
}

}  // namespace

void AmaxHistory::Observe(std::span<const float> amax) { RaiseTo(amax, pending_); }

void AmaxHistory::Forget() { std::ranges::fill(pending_, 0.0F); }

void AmaxHistory::Advance() {
  std::ranges::copy(pending_, ring_.begin() + advances_++ % length_ * std::ssize(pending_));
  Forget();
}

std::span<const float> AmaxHistory::Peaks() {
  std::ranges::fill(peaks_, 0.0F);
  for (int64_t index = 0; index < updates(); ++index) RaiseTo(Update(index), peaks_);
  return peaks_;
}

std::span<const float> AmaxHistory::Update(int64_t index) const {
  const int64_t place = (advances_ - updates() + index) % length_;
  return std::span(ring_).subspan(place * pending_.size(), pending_.size());
}

}  // namespace moe
