#include "serve/completion.h"

#include <algorithm>
#include <utility>

namespace moe::serve {
namespace {

// How often the socket is asked whether the client is still there.
constexpr std::chrono::milliseconds kLookInterval{50};

std::string SentEvent(const std::string& data) { return "data: " + data + "\n\n"; }

}  // namespace

Completion::Completion(Request request, const ServedModel& model, Dispatcher& dispatcher,
                       Metrics& metrics)
    : request_(std::move(request)), bodies_(request_, model.name), metrics_(metrics) {
  std::vector<Job> jobs = model.JobsFor(request_, dispatcher.capacity());
  unfinished_ = std::ssize(jobs);
  for (int64_t i = 0; i < unfinished_; ++i) {
    choices_.emplace_back(request_, model.tokenizer, request_.endpoint == Endpoint::kCompletions);
    if (jobs[i].counts_prompt) usage_.prompt_tokens += std::ssize(jobs[i].prompt);
  }
  ticket_.emplace(dispatcher, std::move(jobs));
}

std::optional<std::string> Completion::Collect(const Call& call) {
  std::vector<Piece> wholes(choices_.size());
  const auto append = [&](int64_t index, Piece piece) { wholes[index].Append(std::move(piece)); };
  bool present = true;
  while (present && unfinished_ > 0) present = Advance(call, append);
  CountEnd(present);
  return present ? std::optional(bodies_.Whole(wholes, usage_)) : std::nullopt;
}

bool Completion::Stream(const Call& call, const Call::Send& send) {
  std::string events;
  const auto add = [&](int64_t index, const Piece& piece) {
    events += SentEvent(bodies_.Chunk(index, piece));
  };
  for (int64_t i = 0; request_.endpoint == Endpoint::kChat && i < unfinished_; ++i) add(i, {});
  bool present = true;
  try {
    while (present && unfinished_ > 0)
      present = send(std::exchange(events, {})) && Advance(call, add);
  } catch (const ApiError& error) {
    metrics_.CountResponse(error.status());
    return send(events + SentEvent(ErrorBody(error)));
  }
  // The last events may be most of the answer, so it is not timed as whole until they have gone.
  present = present && send(std::exchange(events, {}));
  CountEnd(present);
  if (request_.include_usage) events += SentEvent(bodies_.UsageChunk(usage_));
  return present && send(events + SentEvent("[DONE]"));
}

bool Completion::Advance(const Call& call, const std::function<void(int64_t, Piece)>& take) {
  if (const Clock::time_point now = Clock::now(); now >= next_look_) {
    if (call.ClientLeft()) return false;
    next_look_ = now + kLookInterval;
  }
  for (const Event& event : ticket_->Wait(kLookInterval)) {
    Choice& choice = choices_[event.id];
    // A job runs on for a step or so after its stop string.
    if (choice.finished()) continue;
    if (event.end == End::kShutDown) throw ShuttingDown();
    if (event.end == End::kNotFinite) {
      throw ApiError(500, "the logits are not finite; the model's weights may be damaged");
    }
    if (!first_token_) {
      first_token_ = Clock::now();
      metrics_.TimeFirstToken(std::chrono::duration<double>(*first_token_ - started_).count());
    }
    if (choice.tokens() == 0 && event.id % request_.n == 0) {
      usage_.cached_tokens += event.cached_tokens;
    }
    ++usage_.completion_tokens;
    if (Piece piece = choice.Push(event); !piece.empty()) take(event.id, std::move(piece));
    if (!choice.finished()) continue;
    --unfinished_;
    if (event.end == End::kNone) ticket_->Finish(event.id);
  }
  return true;
}

void Completion::CountEnd(bool whole) {
  if (!whole) return metrics_.CountDeparture();
  const auto since = [](Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  };
  const int64_t later = std::ranges::max_element(choices_, {}, &Choice::tokens)->tokens() - 1;
  metrics_.TimeAnswer(since(started_), later > 0 ? since(*first_token_) / later : 0);
  metrics_.CountResponse(200);
}

}  // namespace moe::serve
