#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "serve/bodies.h"
#include "serve/choice.h"
#include "serve/dispatcher.h"
#include "serve/http.h"
#include "serve/metrics.h"

namespace moe::serve {

// One request for text, from its jobs to its last byte, on its client's thread.
class Completion {
 public:
  // Queues the jobs, or throws an ApiError.
  Completion(Request request, const ServedModel& model, Dispatcher& dispatcher, Metrics& metrics);

  // Nothing if the client leaves. Throws an ApiError if a job fails.
  std::optional<std::string> Collect(const Call& call);
  // Sends server-sent events, with a failure as the last. False if the client leaves.
  bool Stream(const Call& call, const Call::Send& send);

 private:
  using Clock = std::chrono::steady_clock;

  // Hands `take` the pieces of whatever comes within a moment. False if the client has left.
  bool Advance(const Call& call, const std::function<void(int64_t, Piece)>& take);
  void CountEnd(bool whole);

  const Clock::time_point started_ = Clock::now();
  Clock::time_point next_look_ = started_;
  std::optional<Clock::time_point> first_token_;
  const Request request_;
  const AnswerBodies bodies_;
  Metrics& metrics_;
  std::vector<Choice> choices_;
  int64_t unfinished_ = 0;
  Usage usage_;
  std::optional<Dispatcher::Ticket> ticket_;
};

}  // namespace moe::serve
