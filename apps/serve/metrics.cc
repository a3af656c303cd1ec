#include "serve/metrics.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <sstream>

namespace moe::serve {
namespace {

struct RankMetric {
  std::string_view name;
  int64_t SchedulerStats::* value;
  std::string_view help;
};

constexpr RankMetric kRankMetrics[] = {
    {"engine_sequences_running", &SchedulerStats::running, "Sequences in the batch."},
    {"engine_sequences_waiting", &SchedulerStats::waiting, "Sequences in the queue."},
    {"engine_cache_capacity_tokens", &SchedulerStats::cache_tokens, "Size of the KV cache."},
    {"engine_cache_free_tokens", &SchedulerStats::free_tokens, "Room in its unused pages."},
    {"engine_cache_running_tokens", &SchedulerStats::running_tokens,
     "Tokens that running sequences hold."},
    {"engine_steps_total", &SchedulerStats::steps, "Steps with tokens of this rank."},
    {"engine_prompt_tokens_total", &SchedulerStats::prompt_tokens,
     "Tokens of prompts, each counted once for all its choices."},
    {"engine_cached_tokens_total", &SchedulerStats::cached_tokens,
     "Tokens of prompts that were found in the cache."},
    {"engine_generated_tokens_total", &SchedulerStats::generated_tokens, "Tokens generated."},
    {"engine_preemptions_total", &SchedulerStats::preemptions,
     "Sequences sent back to the queue for want of pages."},
};

void Introduce(std::ostream& page, std::string_view name, std::string_view help,
               bool histogram = false) {
  const char* type = histogram ? "histogram" : name.ends_with("_total") ? "counter" : "gauge";
  page << "# HELP " << name << ' ' << help << "\n# TYPE " << name << ' ' << type << '\n';
}

template <typename Number>
void WriteMetric(std::ostream& page, std::string_view name, std::string_view help, Number value) {
  Introduce(page, name, help);
  page << name << ' ' << value << '\n';
}

void WriteExpertLoad(std::ostream& page, const Census& census, int64_t experts) {
  std::vector<int64_t> sums;
  for (const std::vector<int64_t>& load : census.expert_loads) {
    sums.resize(std::max(sums.size(), load.size()));
    for (size_t i = 0; i < load.size(); ++i) sums[i] += load[i];
  }
  Introduce(page, "engine_expert_tokens_total", "Tokens that were routed to each expert.");
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    page << "engine_expert_tokens_total{layer=\"" << i / experts << "\",expert=\"" << i % experts
         << "\"} " << sums[i] << '\n';
  }
}

void WriteBalance(std::ostream& page, const BalanceStats& balance) {
  if (balance.busiest == 0) return;
  WriteMetric(page, "engine_busiest_rank_load", "Over the mean rank's, as last balanced.",
              balance.busiest);
  WriteMetric(page, "engine_expert_moves_total", "Experts that balancing copied to a rank.",
              balance.moved);
}

void WriteProcess(std::ostream& page) {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  WriteMetric(page, "process_resident_memory_bytes", "Resident memory of rank 0's process.",
              resident * sysconf(_SC_PAGESIZE));
  WriteMetric(page, "process_cpu_seconds_total", "Processor time of rank 0's process.",
              static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

}  // namespace

void Metrics::Histogram::Add(double seconds) {
  ++counts_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum_ += seconds;
}

void Metrics::Histogram::Write(std::ostream& page, std::string_view name,
                               std::string_view help) const {
  Introduce(page, name, help, /*histogram=*/true);
  int64_t count = 0;
  for (size_t i = 0; i < kBounds.size(); ++i) {
    page << name << "_bucket{le=\"" << kBounds[i] << "\"} " << (count += counts_[i]) << '\n';
  }
  count += counts_.back();
  page << name << "_bucket{le=\"+Inf\"} " << count << '\n';
  page << name << "_sum " << sum_ << '\n' << name << "_count " << count << '\n';
}

void Metrics::CountResponse(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

void Metrics::CountDeparture() {
  const std::lock_guard lock(mutex_);
  ++departures_;
}

void Metrics::TimeFirstToken(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.Add(seconds);
}

void Metrics::TimeAnswer(double seconds, double seconds_per_token) {
  const std::lock_guard lock(mutex_);
  answer_.Add(seconds);
  if (seconds_per_token > 0) token_.Add(seconds_per_token);
}

std::string Metrics::Page(const Census& census, int64_t experts) const {
  std::ostringstream page;
  page.precision(12);
  {
    const std::lock_guard lock(mutex_);
    Introduce(page, "engine_requests_total", "Completions and refusals, by how they ended.");
    for (const auto& [status, count] : responses_) {
      page << "engine_requests_total{status=\"" << status << "\"} " << count << '\n';
    }
    WriteMetric(page, "engine_requests_abandoned_total", "Requests whose client left.",
                departures_);
    answer_.Write(page, "engine_request_latency_seconds", "From a request to its last token.");
    first_token_.Write(page, "engine_time_to_first_token_seconds",
                       "From a request to its first token.");
    token_.Write(page, "engine_time_per_output_token_seconds",
                 "A request's mean time for each later token.");
  }
  for (const auto& [name, value, help] : kRankMetrics) {
    Introduce(page, name, help);
    for (size_t rank = 0; rank < census.ranks.size(); ++rank) {
      page << name << "{rank=\"" << rank << "\"} " << census.ranks[rank].*value << '\n';
    }
  }
  WriteExpertLoad(page, census, experts);
  WriteBalance(page, census.balance);
  WriteProcess(page);
  return std::move(page).str();
}

}  // namespace moe::serve
