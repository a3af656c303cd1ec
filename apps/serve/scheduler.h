#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "serve/job.h"
#include "serve/slots.h"

namespace moe::serve {

// The sizes of one rank.
struct Capacity {
  int64_t batch = 0;         // Sequences that run at once.
  int64_t context = 0;       // Tokens of one sequence; at most cache_tokens.
  int64_t cache_tokens = 0;  // Of all together.
  int64_t chunk_tokens = 0;  // Of one step.

  // A full batch leaves as many slots again for finished sequences.
  int64_t slots() const { return 2 * batch; }
  ContextOptions ForContext() const {
    return {.max_sequences = slots(),
            .max_length = context,
            .cache_tokens = cache_tokens,
            .chunk_tokens = chunk_tokens};
  }
};

// Continuous batching on one rank's context. Jobs start in order of arrival. When pages run out,
// the youngest goes back to wait, so the oldest, which fits the cache alone, always advances.
class Scheduler {
 public:
  // `context` is empty, and was made with capacity.ForContext().
  Scheduler(Context& context, const Capacity& capacity, int64_t vocabulary);

  void Add(Job job);
  // Does nothing for a job that has ended, or is another rank's.
  void Cancel(const Cancellation& cancellation, std::vector<Event>& events);
  // One step of the context, even with nothing to do, since it is collective. Throws if that fails.
  void Step(std::vector<Event>& events);

  bool idle() const { return running_.empty() && waiting_.empty(); }
  SchedulerStats stats() const;

 private:
  struct Sequence {
    Job job;
    Tokens tokens;  // The prompt, then what has been generated.
    int32_t slot = -1;
    int32_t cached_tokens = -1;  // Set when it first runs.
    int64_t generated = 0;
  };

  // The tokens of a running sequence that the context has yet to see.
  int64_t Unread(const Sequence& sequence) const;
  int64_t PagesWanted(const Sequence& sequence) const;
  // Frees the pages for every unread token, and returns how many those are.
  int64_t MakeRoom();
  void Admit(int64_t promised_pages);
  bool SoonCached(const Sequence& sequence, int64_t cached) const;
  void PlanStep();
  // Gives false if the sequence has ended.
  bool Advance(Sequence& sequence, int32_t next, const float* logits, std::vector<Event>& events);

  Context& context_;
  Capacity capacity_;
  int64_t vocabulary_;
  Slots slots_;
  std::deque<Sequence> waiting_;
  std::vector<Sequence> running_;  // The oldest first.
  SchedulerStats stats_;

  // Of the current step.
  std::vector<Extension> extensions_;
  std::vector<Sequence*> extended_;
  Tokens next_;
  std::vector<float> logits_;  // Empty unless a job wants logprobs.
};

}  // namespace moe::serve
