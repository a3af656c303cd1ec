#include "ops/cpu/counter.h"

#include <algorithm>
#include <thread>

namespace moe::cpu {
namespace {

constexpr int kPollsPerYield = 64;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

// Each side writes its own atomic and then reads the other's, in sequential consistency, so a
// sleeper either sees the new value or is seen.
void Counter::Increment() {
  if (++value_ < lowest_target_.load()) return;
  const std::lock_guard lock(mutex_);
  lowest_target_ = kNobody;
  reached_.notify_all();
}

void Counter::AwaitAtLeast(int64_t target, std::chrono::microseconds patience) {
  if (value() >= target) return;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int poll = 0; poll < kPollsPerYield; ++poll) {
      if (value() >= target) return;
      Pause();
    }
    // With more threads than cores, the one that we wait for may need this core.
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  reached_.wait(lock, [&] {
    lowest_target_ = std::min(lowest_target_.load(), target);
    return value() >= target;
  });
}

}  // namespace moe::cpu
