#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/ranks/signature.h"

namespace moe {

// A barrier between the threads of a group, with a deadline. Once it has failed, it stays failed.
class Meeting {
 public:
  Meeting(int ranks, std::chrono::milliseconds deadline) : seats_(ranks), deadline_(deadline) {}

  // Returns when all ranks have come with the same `call`. The last to come runs `together`, during
  // which none can leave. A round either succeeds for all ranks or fails for all.
  Status Attend(int rank, const CallSignature& call, absl::FunctionRef<void()> together);

  // `rank` will attend no more, which fails the next round, if there is one.
  void Leave(int rank);
  void Fail(const Status& cause);
  Status failure() const;
  std::chrono::milliseconds deadline() const { return deadline_; }

 private:
  struct Seat {
    CallSignature call;
    bool present = false;
    bool left = false;
  };

  // These need the mutex.
  void Arrive(int rank, const CallSignature& call);
  void FailLocked(const Status& cause);
  Status Absentees() const;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Seat> seats_;
  size_t present_ = 0;
  Status failure_;
  std::atomic<int64_t> round_ = 0;  // Written under the mutex.
  std::chrono::milliseconds deadline_;
};

}  // namespace moe
