#pragma once

// What passes between the threads that talk to clients and the ranks that compute.

#include <cstdint>
#include <vector>

#include "engine/cpp/context.h"
#include "engine/cpp/text.h"

namespace moe::serve {

// One sequence to generate. Its prompt and max_tokens together fit the context.
struct Job {
  int64_t id = 0;
  int32_t rank = 0;
  Tokens prompt;  // Not empty.
  Tokens stop_tokens;
  int64_t max_tokens = 1;
  Sampling sampling;
  int32_t logprobs = -1;      // How many of the likeliest tokens to report; -1 reports no logprob.
  bool counts_prompt = true;  // In the statistics. Only the first of a prompt's choices does.
};

struct Cancellation {
  int64_t id = 0;
  bool keep = false;  // Its tokens stay in the cache, for the conversation's next turn.
};

enum class End : int32_t { kNone, kStop, kLength, kCancelled, kNotFinite, kShutDown };

struct Candidate {
  int32_t token = 0;
  float logprob = 0;
};

// A job's next token, its end, or both. Each job gets exactly one end.
struct Event {
  int64_t id = 0;
  int32_t token = -1;
  End end = End::kNone;
  int32_t cached_tokens = 0;  // Of the prompt.
  float logprob = 0;
  std::vector<Candidate> likeliest;
};

struct SchedulerStats {
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t cache_tokens = 0;
  int64_t free_tokens = 0;
  int64_t running_tokens = 0;  // A shared one counts for each sequence.
  // The rest only grows.
  int64_t steps = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
};

struct BalanceStats {
  double busiest = 0;  // moe_balance::after of the last balancing, or 0 before the first.
  int64_t moved = 0;
};

// From rank 0 to all, before a step.
struct Orders {
  std::vector<Job> jobs;
  std::vector<Cancellation> cancellations;
};

// From one rank to rank 0, after a step.
struct Report {
  std::vector<Event> events;
  SchedulerStats stats;
  std::vector<int64_t> expert_load;  // [moe_layers, experts], or empty if it was not read.
  bool signalled = false;
  BalanceStats balance;
};

}  // namespace moe::serve
