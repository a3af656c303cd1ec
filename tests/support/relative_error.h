#pragma once

#include <cmath>
#include <span>

namespace moe::test {

// ||got - want|| / ||want||, or NaN if the sizes differ.
inline double RelativeError(std::span<const float> got, std::span<const float> want) {
  if (got.size() != want.size()) return std::nan("");
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    error += (double{got[i]} - want[i]) * (double{got[i]} - want[i]);
    size += double{want[i]} * want[i];
  }
  return std::sqrt(error / size);
}

}  // namespace moe::test
