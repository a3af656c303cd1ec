#pragma once

// Small integer helpers for host and device code alike.

#include <cstdint>

#ifdef __CUDACC__
#define MOE_HOST_DEVICE __host__ __device__
#else
#define MOE_HOST_DEVICE
#endif

namespace moe {

template <typename A, typename B>
MOE_HOST_DEVICE constexpr auto CeilDiv(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename A, typename B>
MOE_HOST_DEVICE constexpr auto RoundUp(A value, B multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace moe
