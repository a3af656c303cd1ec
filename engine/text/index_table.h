#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"

namespace moe::text {

// A flat hash table from small keys to numbers that are not negative. It stays whole when an
// allocation fails, whereas Abseil's tables cannot even be destroyed after that.
template <typename Key>
class IndexTable {
 public:
  size_t size() const { return size_; }

  std::optional<int32_t> Find(Key key) const {
    if (slots_.empty()) return std::nullopt;
    const int32_t index = slots_[PlaceOf(key)].index;
    return index == kVacant ? std::nullopt : std::optional(index);
  }

  void Set(Key key, int32_t index) {
    Reserve(size_ + 1);
    Slot& slot = slots_[PlaceOf(key)];
    size_ += slot.index == kVacant ? 1 : 0;
    slot = {key, index};
  }

  // At least half of the slots stay vacant, so that a search soon meets one.
  void Reserve(size_t count) {
    if (2 * count <= slots_.size()) return;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * count)))) {
      if (slot.index != kVacant) slots_[PlaceOf(slot.key)] = slot;
    }
  }

 private:
  static constexpr int32_t kVacant = -1;

  struct Slot {
    Key key{};
    int32_t index = kVacant;
  };

  // The slot that holds `key`, or else the one that would.
  size_t PlaceOf(Key key) const {
    const size_t mask = slots_.size() - 1;
    size_t place = absl::Hash<Key>()(key) & mask;
    while (slots_[place].index != kVacant && slots_[place].key != key) place = (place + 1) & mask;
    return place;
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
};

}  // namespace moe::text
