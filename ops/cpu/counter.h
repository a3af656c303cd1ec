#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>

namespace moe::cpu {

// A number that only grows, and that threads can wait for. What a thread wrote before it added is
// visible to whoever then sees the sum.
class alignas(64) Counter {
 public:
  int64_t value() const { return value_.load(); }

  // Makes a system call only when a sleeper's target is reached.
  void Increment();
  // Polls for at most `patience`, then sleeps.
  void AwaitAtLeast(int64_t target, std::chrono::microseconds patience);

 private:
  static constexpr int64_t kNobody = std::numeric_limits<int64_t>::max();

  std::atomic<int64_t> value_ = 0;
  std::atomic<int64_t> lowest_target_ = kNobody;  // Of the sleepers. Written under mutex_.
  std::mutex mutex_;
  std::condition_variable reached_;
};

}  // namespace moe::cpu
