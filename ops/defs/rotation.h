#pragma once

// Which columns the rope op turns, for host and device code alike.

#include <cstdint>

#include "ops/base/arithmetic.h"

namespace moe {

struct RopeShape {
  int64_t head_size;
  int64_t begin;  // The first column of a head that turns.
  int64_t pairs;
  bool interleaved;

  // A column's place among those of its head that turn, or -1.
  MOE_HOST_DEVICE int64_t PlaceOf(int64_t column) const {
    const int64_t place = column % head_size - begin;
    return place >= 0 && place < 2 * pairs ? place : -1;
  }
  MOE_HOST_DEVICE int64_t PairOf(int64_t place) const {
    return interleaved ? place / 2 : place - (place < pairs ? 0 : pairs);
  }
  // From a column to the other of its pair. It is positive for the first of the two.
  MOE_HOST_DEVICE int64_t ToPartner(int64_t place) const {
    if (interleaved) return place % 2 == 0 ? 1 : -1;
    return place < pairs ? pairs : -pairs;
  }
};

class Attributes;
// `pairs` is the length of the frequencies.
RopeShape RopeShapeOf(const Attributes& attributes, int64_t pairs);

}  // namespace moe
