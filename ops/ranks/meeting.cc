#include "ops/ranks/meeting.h"

#include <thread>

namespace moe {
namespace {

using Clock = std::chrono::steady_clock;

// Ranks in step come within microseconds of each other. The poll yields, and is short, because the
// rank that it waits for may want this core.
constexpr std::chrono::microseconds kPatience{50};

Status Departure(size_t rank) { return Unavailable("rank ", rank, " has left the group"); }

}  // namespace

Status Meeting::Attend(int rank, const CallSignature& call, absl::FunctionRef<void()> together) {
  std::unique_lock lock(mutex_);
  if (failure_.ok()) Arrive(rank, call);
  if (!failure_.ok()) return call.Failed(failure_);

  const int64_t round = round_;
  if (present_ == seats_.size()) {
    together();
    for (Seat& seat : seats_) seat.present = false;
    present_ = 0;
    ++round_;
    changed_.notify_all();
    return OkStatus();
  }

  lock.unlock();
  const Clock::time_point start = Clock::now();
  while (Clock::now() - start < kPatience) {
    if (round_ != round) return OkStatus();
    std::this_thread::yield();
  }
  lock.lock();
  const auto over = [&] { return round_ != round || !failure_.ok(); };
  if (!changed_.wait_until(lock, start + deadline_, over)) FailLocked(Absentees());
  return round_ != round ? OkStatus() : call.Failed(failure_);
}

void Meeting::Leave(int rank) {
  const std::lock_guard lock(mutex_);
  seats_[rank].left = true;
  if (present_ > 0) FailLocked(Departure(rank));
}

void Meeting::Fail(const Status& cause) {
  const std::lock_guard lock(mutex_);
  FailLocked(cause);
}

Status Meeting::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Meeting::Arrive(int rank, const CallSignature& call) {
  for (size_t peer = 0; peer < seats_.size(); ++peer) {
    const Seat& seat = seats_[peer];
    if (seat.left) return FailLocked(Departure(peer));
    if (seat.present && seat.call != call) {
      return FailLocked(Disagreement(peer, seat.call, rank, call));
    }
  }
  seats_[rank] = {.call = call, .present = true};
  ++present_;
}

void Meeting::FailLocked(const Status& cause) {
  failure_.Update(cause);
  changed_.notify_all();
}

Status Meeting::Absentees() const {
  std::string ranks;
  for (size_t peer = 0; peer < seats_.size(); ++peer) {
    if (!seats_[peer].present) ranks += Cat(ranks.empty() ? "rank " : ", rank ", peer);
  }
  return Unavailable(ranks, " did not answer within ", Seconds(deadline_));
}

}  // namespace moe
