#include "serve/scheduler.h"

#include <algorithm>
#include <utility>

#include "serve/logprobs.h"

namespace moe::serve {

Scheduler::Scheduler(Context& context, const Capacity& capacity, int64_t vocabulary)
    : context_(context),
      capacity_(capacity),
      vocabulary_(vocabulary),
      slots_(context, capacity.slots()),
      next_(capacity.batch) {
  stats_.cache_tokens = slots_.free_pages() * slots_.page_tokens();
}

void Scheduler::Add(Job job) {
  Tokens prompt = std::move(job.prompt);
  waiting_.push_back({std::move(job), std::move(prompt)});
}

void Scheduler::Cancel(const Cancellation& cancellation, std::vector<Event>& events) {
  const auto meant = [&](const Sequence& sequence) { return sequence.job.id == cancellation.id; };
  if (const auto running = std::ranges::find_if(running_, meant); running != running_.end()) {
    slots_.Release(running->slot, cancellation.keep);
    running_.erase(running);
  } else if (std::erase_if(waiting_, meant) == 0) {
    return;
  }
  events.push_back({.id = cancellation.id, .end = End::kCancelled});
}

void Scheduler::Step(std::vector<Event>& events) {
  Admit(MakeRoom());
  PlanStep();
  context_.Step(extensions_, {.next_tokens = next_, .logits = logits_}).value();
  stats_.steps += extensions_.empty() ? 0 : 1;

  // All grow before any ends, since an end has the context count its pages.
  for (const Extension& extension : extensions_) slots_.Grow(extension.sequence, extension.tokens);
  int64_t row = 0;
  for (size_t i = 0; i < extensions_.size(); ++i) {
    if (extensions_[i].logits == Logits::kNone) continue;
    const float* logits = logits_.empty() ? nullptr : &logits_[row++ * vocabulary_];
    Sequence& sequence = *extended_[i];
    if (!Advance(sequence, next_[i], logits, events)) {
      slots_.Release(std::exchange(sequence.slot, -1), /*keep=*/next_[i] >= 0);
    }
  }
  std::erase_if(running_, [](const Sequence& sequence) { return sequence.slot < 0; });
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = stats_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(waiting_);
  stats.free_tokens = slots_.free_pages() * slots_.page_tokens();
  for (const Sequence& sequence : running_) stats.running_tokens += slots_.length(sequence.slot);
  return stats;
}

int64_t Scheduler::Unread(const Sequence& sequence) const {
  return std::ssize(sequence.tokens) - slots_.length(sequence.slot);
}

int64_t Scheduler::PagesWanted(const Sequence& sequence) const {
  return slots_.PagesOf(std::ssize(sequence.tokens)) - slots_.PagesOf(slots_.length(sequence.slot));
}

int64_t Scheduler::MakeRoom() {
  int64_t pages = 0;
  for (const Sequence& sequence : running_) pages += PagesWanted(sequence);
  while (!slots_.MakeFree(pages)) {
    // Its slot becomes idle, so it loses only the pages that the others go on to take.
    Sequence& youngest = running_.back();
    pages -= PagesWanted(youngest);
    slots_.Release(youngest.slot, /*keep=*/true);
    waiting_.push_front(std::move(youngest));
    running_.pop_back();
    ++stats_.preemptions;
  }
  return pages;
}

void Scheduler::Admit(int64_t promised_pages) {
  int64_t unread = 0;
  for (const Sequence& sequence : running_) unread += Unread(sequence) - 1;
  // One that is passed over keeps its place in the batch.
  for (int64_t passed = 0; passed < std::ssize(waiting_) && unread < capacity_.chunk_tokens &&
                           passed + std::ssize(running_) < capacity_.batch;) {
    Sequence& sequence = waiting_[passed];
    const Slots::Match match = slots_.LongestMatch(sequence.tokens);
    if (SoonCached(sequence, match.length)) {
      ++passed;
      continue;
    }
    sequence.slot = slots_.Take(match);
    promised_pages += PagesWanted(sequence);
    // Without a spare page for each of the others, it would be sent back within a few steps.
    if (!slots_.MakeFree(promised_pages + std::ssize(running_))) {
      slots_.Release(sequence.slot, /*keep=*/true);
      return;
    }
    if (sequence.cached_tokens < 0) {
      sequence.cached_tokens = static_cast<int32_t>(match.length);
      if (sequence.job.counts_prompt) {
        stats_.cached_tokens += match.length;
        stats_.prompt_tokens += std::ssize(sequence.tokens);
      }
    }
    unread += Unread(sequence);
    running_.push_back(std::move(sequence));
    waiting_.erase(waiting_.begin() + passed);
  }
}

// Whether a prompt that is being read shares more with `sequence` than the cache has now, as the
// choices of one request do.
bool Scheduler::SoonCached(const Sequence& sequence, int64_t cached) const {
  return std::ranges::any_of(running_, [&](const Sequence& other) {
    return other.generated == 0 && slots_.Reusable(sequence.tokens, other.tokens) > cached;
  });
}

// Every sequence that decodes gets its token, and prompts share the rest of the chunk, or half.
void Scheduler::PlanStep() {
  const auto decodes = [&](const Sequence& sequence) { return Unread(sequence) == 1; };
  const int64_t chunk = capacity_.chunk_tokens;
  int64_t budget = std::max(chunk - std::ranges::count_if(running_, decodes), (chunk + 1) / 2);
  int64_t rows = 0;
  bool logprobs = false;
  extensions_.clear();
  extended_.clear();
  for (Sequence& sequence : running_) {
    const int64_t unread = Unread(sequence);
    const int64_t count = unread == 1 ? 1 : std::min(unread, budget);
    if (count == 0) continue;
    if (unread > 1) budget -= count;
    const bool samples = count == unread;
    extensions_.push_back({sequence.slot, std::span(sequence.tokens).last(unread).first(count),
                           samples ? Logits::kLast : Logits::kNone, sequence.job.sampling});
    extended_.push_back(&sequence);
    rows += samples ? 1 : 0;
    logprobs |= samples && sequence.job.logprobs >= 0;
  }
  logits_.resize(logprobs ? rows * vocabulary_ : 0);
}

bool Scheduler::Advance(Sequence& sequence, int32_t next, const float* logits,
                        std::vector<Event>& events) {
  const Job& job = sequence.job;
  Event& event = events.emplace_back(Event{.id = job.id, .cached_tokens = sequence.cached_tokens});
  if (next < 0) {
    event.end = End::kNotFinite;
    return false;
  }
  event.token = next;
  if (job.logprobs >= 0) FillLogprobs(std::span(logits, vocabulary_), job.logprobs, event);
  sequence.tokens.push_back(next);
  ++stats_.generated_tokens;
  if (++sequence.generated == job.max_tokens) event.end = End::kLength;
  if (std::ranges::count(job.stop_tokens, next) > 0) event.end = End::kStop;
  return event.end == End::kNone;
}

}  // namespace moe::serve
