#pragma once

// Checks of the memory that a caller lends.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ops/base/tensor.h"
#include "ops/device/call.h"

namespace moe {

// GPU kernels move 16 bytes at a time.
inline constexpr int64_t kVectorBytes = 16;

inline std::span<std::byte> BytesOf(const Tensor& tensor) {
  return {tensor.as<std::byte>(), static_cast<size_t>(tensor.bytes())};
}

inline bool Intersect(std::span<std::byte> a, std::span<std::byte> b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return !a.empty() && !b.empty() && first < second + b.size() && second < first + a.size();
}

// The first aligned run of `bytes` in `memory`, or null.
inline std::byte* AlignedStart(std::span<std::byte> memory, int64_t bytes) {
  void* start = memory.data();
  size_t room = memory.size();
  return static_cast<std::byte*>(std::align(kBufferAlignment, bytes, start, room));
}

}  // namespace moe
