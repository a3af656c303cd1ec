#pragma once

#include <cstdint>

namespace moe::cuda {

// The bits of a CallSignature, as a kernel takes them.
struct Stamp {
  static constexpr int kWords = 17;
  uint64_t words[kWords];
};

}  // namespace moe::cuda
