#pragma once

#include <cstddef>
#include <functional>

namespace moe::test {

// A stand-in for cuBLASLt's grouped call, written from its manual: column-major, on the host, and
// strict about sizes and alignment. It shows that we describe a product as we mean to, and not that
// the real library accepts the description.
struct StandInLt {
  static void* Find(const char* name);

  // How it reaches the caller's memory, once `stream` has got there.
  static inline std::function<void(void* target, const void* source, size_t bytes, void* stream)>
      copy;
};

}  // namespace moe::test
