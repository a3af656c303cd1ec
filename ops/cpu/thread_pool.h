#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/base/status.h"
#include "ops/cpu/counter.h"

namespace moe::cpu {

// Workers that help whichever threads are inside Run. A caller works too, so it never depends on a
// worker being free.
class ThreadPool {
 public:
  // `lane` is below threads(), and no two tasks of one Run use a lane at the same time, so it can
  // index scratch memory. Which lane gets which task varies, and must not show in a result.
  using Task = absl::FunctionRef<void(int64_t index, int lane)>;

  // `threads` counts the caller.
  static StatusOr<std::unique_ptr<ThreadPool>> Create(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs the tasks 0 to count - 1, handed out in order, and returns when all are done. Allocates
  // nothing. If tasks throw, one of their exceptions is thrown again here.
  void Run(int64_t count, Task task);

 private:
  // Where a caller offers its tasks. Workers enter while the gate is open; the caller shuts it and
  // waits until as many have left as have entered.
  struct Job {
    static constexpr int64_t kOpen = 1;
    static constexpr int64_t kEntry = 2;

    void Work(int lane);
    void Visit(int lane);

    std::atomic<bool> taken = false;
    std::atomic<int64_t> gate = 0;  // kEntry for each entry so far, plus kOpen.
    const Task* task = nullptr;
    int64_t count = 0;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;  // Written by whoever sets `failed`.
    alignas(64) std::atomic<int64_t> next = 0;
    Counter exits;
  };
  // Callers beyond these work alone.
  static constexpr int kMaxJobs = 8;

  ThreadPool() = default;
  Job* TakeJob();
  void Serve(int lane);

  std::array<Job, kMaxJobs> jobs_;
  Counter announcements_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace moe::cpu
