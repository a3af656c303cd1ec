#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "serve/job.h"
#include "serve/placement.h"

namespace moe::serve {

// What the ranks last reported.
struct Census {
  std::vector<SchedulerStats> ranks;
  std::vector<std::vector<int64_t>> expert_loads;  // By rank.
  BalanceStats balance;
};

// Stands between the clients' threads and the stepping thread of rank 0. That one only swaps
// vectors here; a thread of the dispatcher's own sorts the events and wakes the clients.
class Dispatcher {
  struct Inbox;

 public:
  // One request's jobs. Those that have not ended when it is destroyed are cancelled.
  class Ticket {
   public:
    // Throws an ApiError if the queue is full or closed.
    Ticket(Dispatcher& dispatcher, std::vector<Job> jobs);
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    // The events so far, whose ids are indices into `jobs`. None if `patience` runs out.
    std::vector<Event> Wait(std::chrono::milliseconds patience);
    // Ends a job that has said enough.
    void Finish(int64_t index);

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Inbox> inbox_;
    int64_t first_id_ = 0;
    int64_t count_;
  };

  // `capacity` bounds the jobs that run or wait, on all ranks together.
  Dispatcher(int ranks, int64_t capacity);
  ~Dispatcher() { Abandon(); }

  int64_t capacity() const { return capacity_; }
  Census census() const;
  bool closed() const;

  // The rest is for the stepping thread.

  // What has come since the last call, once there is anything or `patience` has run out.
  Orders TakeOrders(std::chrono::duration<double> patience);
  void Deliver(std::vector<Report> reports);
  // Refuses new jobs.
  void Close();
  // Closes, and ends all jobs with kShutDown after what has been delivered.
  void Abandon();

 private:
  struct Route {
    std::shared_ptr<Inbox> inbox;
    int32_t rank = 0;
  };

  void CarryMail();
  void Distribute(std::vector<Report>& reports);
  void Cancel(int64_t first_id, int64_t count, bool keep);

  const int64_t capacity_;

  mutable std::mutex mutex_;  // Of all down to census_. Taken before orders_mutex_.
  bool closed_ = false;
  int64_t next_id_ = 0;
  std::unordered_map<int64_t, Route> routes_;
  Placement placement_;
  Census census_;

  std::mutex orders_mutex_;
  std::condition_variable ordered_;
  Orders orders_;

  std::mutex mail_mutex_;
  std::condition_variable mailed_;
  std::vector<std::vector<Report>> mail_;
  bool last_mail_ = false;
  std::thread courier_;
};

}  // namespace moe::serve
