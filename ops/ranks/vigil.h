#pragma once

#include <chrono>
#include <thread>

namespace moe {

// Paces a loop that polls under a deadline. It only yields at first, so that a short wait ends
// promptly, and then sleeps, so that a long one leaves the core to others.
class Vigil {
 public:
  explicit Vigil(std::chrono::milliseconds deadline) : deadline_(deadline) {}

  // Starts the deadline afresh.
  void NoteProgress() { since_ = Clock::now(); }
  bool expired() const { return Clock::now() - since_ > deadline_; }
  bool drowsy() const { return Clock::now() - since_ > kAlertness; }

  void Pause() const { drowsy() ? std::this_thread::sleep_for(kNap) : std::this_thread::yield(); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kAlertness{5};
  static constexpr std::chrono::microseconds kNap{100};

  std::chrono::milliseconds deadline_;
  Clock::time_point since_ = Clock::now();
};

}  // namespace moe
