#pragma once

#include <dlfcn.h>

#include <atomic>

// Lets a definition take the place of the C library's, for every library of the process.
#define MOE_INTERPOSED __attribute__((visibility("default")))

// The definition that an interposed function hides: the C library's, or a sanitizer's.
#define MOE_NEXT(function) ::moe::test::Next<decltype(::function), &::function>(#function)

namespace moe::test {

template <typename Function, Function* kOurs>
Function* Next(const char* name) {
  // With no guard of its own, since the look-up may allocate.
  static constinit std::atomic<void*> next = nullptr;
  if (next.load(std::memory_order_relaxed) == nullptr) {
    next.store(dlsym(RTLD_NEXT, name), std::memory_order_relaxed);
  }
  return reinterpret_cast<Function*>(next.load(std::memory_order_relaxed));
}

}  // namespace moe::test
