#pragma once

// Where permute moves each element, for host and device code alike.

#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/base/shape.h"

namespace moe::einsum {

// The result's axes, with neighbours that stay neighbours joined, and axes of 1 before them. Until
// For is called, an open axis counts one step.
struct Permutation {
  static constexpr int kLast = kMaxRank - 1;

  // An extent or a stride. An open one grows with the open axis.
  struct Length {
    int64_t value = 1;
    bool open = false;

    Length operator*(const Length& other) const {
      return {value * other.value, open || other.open};
    }
    friend bool operator==(const Length&, const Length&) = default;
  };
  struct Axis {
    Length extent;
    Length source{0};  // The strides.
    Length target{0};
  };
  struct Place {
    int64_t source = 0;
    int64_t target = 0;
  };

  // For a tensor with so many live elements.
  MOE_HOST_DEVICE Permutation For(int64_t live) const {
    const int64_t steps = live / elements;
    Permutation sized = *this;
    sized.elements = live;
    for (Axis& axis : sized.axes) {
      if (axis.extent.open) axis.extent.value *= steps;
      if (axis.source.open) axis.source.value *= steps;
      if (axis.target.open) axis.target.value *= steps;
    }
    return sized;
  }

  // Of the `index`th combination of the first kAxes axes.
  template <int kAxes>
  MOE_HOST_DEVICE Place PlaceOf(int64_t index) const {
    Place place;
    for (int i = kAxes - 1; i >= 0; --i) {
      const Axis& axis = axes[i];
      if (axis.extent.value == 1) continue;
      const int64_t rest = index / axis.extent.value, at = index - rest * axis.extent.value;
      place.source += at * axis.source.value;
      place.target += at * axis.target.value;
      index = rest;
    }
    return place;
  }

  Axis axes[kMaxRank];
  int64_t elements = 1;
};

}  // namespace moe::einsum
