#include "serve/dispatcher.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "serve/api_error.h"

namespace moe::serve {

// It never blocks the sender, so a client that reads slowly holds up nobody. The jobs' max_tokens
// bound it.
struct Dispatcher::Inbox {
  void Post(Event event) {
    {
      const std::lock_guard lock(mutex);
      events.push_back(std::move(event));
    }
    posted.notify_one();
  }

  std::mutex mutex;
  std::condition_variable posted;
  std::vector<Event> events;
};

Dispatcher::Ticket::Ticket(Dispatcher& dispatcher, std::vector<Job> jobs)
    : dispatcher_(dispatcher), inbox_(std::make_shared<Inbox>()), count_(std::ssize(jobs)) {
  const std::lock_guard lock(dispatcher.mutex_);
  if (dispatcher.closed_) throw ShuttingDown();
  if (std::ssize(dispatcher.routes_) + count_ > dispatcher.capacity_) {
    throw ApiError(429,
                   "the queue is full: " + std::to_string(dispatcher.routes_.size()) +
                       " sequences are running or waiting; try again later",
                   "", "queue_full");
  }
  first_id_ = dispatcher.next_id_;
  for (Job& job : jobs) {
    job.id = dispatcher.next_id_++;
    job.rank = dispatcher.placement_.Place(job.prompt);
    dispatcher.routes_[job.id] = {inbox_, job.rank};
  }
  {
    const std::lock_guard orders_lock(dispatcher.orders_mutex_);
    std::ranges::move(jobs, std::back_inserter(dispatcher.orders_.jobs));
  }
  dispatcher.ordered_.notify_one();
}

Dispatcher::Ticket::~Ticket() { dispatcher_.Cancel(first_id_, count_, /*keep=*/false); }

std::vector<Event> Dispatcher::Ticket::Wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(inbox_->mutex);
  inbox_->posted.wait_for(lock, patience, [&] { return !inbox_->events.empty(); });
  std::vector<Event> events = std::exchange(inbox_->events, {});
  for (Event& event : events) event.id -= first_id_;
  return events;
}

void Dispatcher::Ticket::Finish(int64_t index) {
  dispatcher_.Cancel(first_id_ + index, 1, /*keep=*/true);
}

Dispatcher::Dispatcher(int ranks, int64_t capacity) : capacity_(capacity), placement_(ranks) {
  census_.ranks.resize(ranks);
  census_.expert_loads.resize(ranks);
  courier_ = std::thread(&Dispatcher::CarryMail, this);
}

Census Dispatcher::census() const {
  const std::lock_guard lock(mutex_);
  return census_;
}

bool Dispatcher::closed() const {
  const std::lock_guard lock(mutex_);
  return closed_;
}

Orders Dispatcher::TakeOrders(std::chrono::duration<double> patience) {
  std::unique_lock lock(orders_mutex_);
  if (patience.count() > 0)
    ordered_.wait_for(lock, patience, [&] { return !orders_.jobs.empty(); });
  return std::exchange(orders_, {});
}

void Dispatcher::Deliver(std::vector<Report> reports) {
  {
    const std::lock_guard lock(mail_mutex_);
    mail_.push_back(std::move(reports));
  }
  mailed_.notify_one();
}

void Dispatcher::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

void Dispatcher::Abandon() {
  if (!courier_.joinable()) return;
  Close();
  {
    const std::lock_guard lock(mail_mutex_);
    last_mail_ = true;
  }
  mailed_.notify_one();
  courier_.join();
  const std::lock_guard lock(mutex_);
  for (const auto& [id, route] : routes_) route.inbox->Post({.id = id, .end = End::kShutDown});
  routes_.clear();
}

void Dispatcher::CarryMail() {
  while (true) {
    std::unique_lock lock(mail_mutex_);
    mailed_.wait(lock, [&] { return last_mail_ || !mail_.empty(); });
    if (mail_.empty()) return;
    std::vector<std::vector<Report>> steps = std::exchange(mail_, {});
    lock.unlock();
    for (std::vector<Report>& reports : steps) Distribute(reports);
  }
}

// The books come first, so a client that has its answer finds it in the metrics, and its place in
// the queue free.
void Dispatcher::Distribute(std::vector<Report>& reports) {
  std::vector<std::pair<std::shared_ptr<Inbox>, Event*>> letters;
  {
    const std::lock_guard lock(mutex_);
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      Report& report = reports[rank];
      census_.ranks[rank] = report.stats;
      census_.balance = report.balance;
      if (!report.expert_load.empty()) census_.expert_loads[rank] = std::move(report.expert_load);
      for (Event& event : report.events) {
        const Route& route = routes_.at(event.id);
        letters.emplace_back(route.inbox, &event);
        if (event.end == End::kNone) continue;
        placement_.End(route.rank);
        routes_.erase(event.id);
      }
    }
  }
  for (const auto& [inbox, event] : letters) inbox->Post(std::move(*event));
}

// A job that has not ended keeps the stepping thread awake, so this need not wake it.
void Dispatcher::Cancel(int64_t first_id, int64_t count, bool keep) {
  const std::lock_guard lock(mutex_);
  const std::lock_guard orders_lock(orders_mutex_);
  for (int64_t id = first_id; id < first_id + count; ++id) {
    if (routes_.contains(id)) orders_.cancellations.push_back({id, keep});
  }
}

}  // namespace moe::serve
