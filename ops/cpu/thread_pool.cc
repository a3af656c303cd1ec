#include "ops/cpu/thread_pool.h"

#include <system_error>
#include <utility>

namespace moe::cpu {
namespace {

// Outlasts the serial stretches between the parallel kernels of a step, since waking a thread
// costs as much as a small kernel.
constexpr std::chrono::microseconds kPatience{200};

}  // namespace

StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Create(int threads) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool);
  try {
    for (int lane = 1; lane < threads; ++lane) {
      pool->workers_.emplace_back(&ThreadPool::Serve, pool.get(), lane);
    }
  } catch (const std::system_error& error) {
    return OutOfMemory("cannot start ", threads, " threads: ", error.what());
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  announcements_.Increment();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int64_t count, Task task) {
  Job* job = count > 1 && !workers_.empty() ? TakeJob() : nullptr;
  if (job == nullptr) {
    for (int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  job->task = &task;
  job->count = count;
  job->next = 0;
  job->failed = false;
  job->gate += Job::kOpen;
  announcements_.Increment();

  job->Work(0);

  const int64_t entries = (job->gate -= Job::kOpen) / Job::kEntry;
  job->exits.AwaitAtLeast(entries, kPatience);
  const std::exception_ptr failure = std::exchange(job->failure, nullptr);
  job->taken = false;
  if (failure) std::rethrow_exception(failure);
}

ThreadPool::Job* ThreadPool::TakeJob() {
  for (Job& job : jobs_) {
    if (!job.taken.exchange(true)) return &job;
  }
  return nullptr;
}

void ThreadPool::Serve(int lane) {
  while (true) {
    const int64_t seen = announcements_.value();
    if (stopping_) return;
    for (Job& job : jobs_) job.Visit(lane);
    announcements_.AwaitAtLeast(seen + 1, kPatience);
  }
}

void ThreadPool::Job::Work(int lane) {
  try {
    for (int64_t index = next++; index < count; index = next++) (*task)(index, lane);
  } catch (...) {
    if (!failed.exchange(true)) failure = std::current_exception();
  }
}

void ThreadPool::Job::Visit(int lane) {
  for (int64_t seen = gate.load(); (seen & kOpen) != 0;) {
    if (gate.compare_exchange_weak(seen, seen + kEntry)) {
      Work(lane);
      exits.Increment();
      return;
    }
  }
}

}  // namespace moe::cpu
