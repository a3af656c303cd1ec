#pragma once

// Running a graph on several ranks, straight through the planner and the executor.

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "scheduler/executor.h"
#include "scheduler/planner.h"

namespace moe::test {

using Tensors = std::map<std::string, std::vector<float>>;

// The largest difference over the largest element. Where all should be zero, they must be exactly.
double ErrorOf(const std::vector<float>& got, const std::vector<float>& want);

// Whether a rank has only its own experts' part of it.
bool IsByExpert(const Value& value);

struct Job {
  Graph graph;
  // Each input and parameter, whole: an input has the rows of all ranks, one after another.
  Tensors tensors;
  std::vector<int64_t> tokens;  // Of each rank.
  int64_t bound = 0;            // On those, as the hosts know it.
  int64_t bucket = 0;           // At least `bound`.
  std::vector<int32_t> expert_ranks;
  Overlap overlap;
  Keeping keeping = Keeping::kCheaper;
  // Slow beside the small graphs of tests, so that the scheduler finds transfers worth hiding.
  Link link = {.bytes_per_second = 1e8, .latency_seconds = 1e-5};

  int ranks() const { return static_cast<int>(tokens.size()); }
  // A plan for each rank.
  std::vector<Plan> Plans(const Device& device) const;
  // What a rank has of `whole`, which holds the named value: its tokens, its experts, or all.
  std::vector<float> ShareOf(int rank, const std::string& name,
                             const std::vector<float>& whole) const;
};

// One rank's buffers and streams. Whatever the job does not fill is dirty.
class RankRun {
 public:
  // All four must outlive it. Synchronises a stream of `device`. Collective over peer memory.
  RankRun(const Job& job, const Plan& plan, Device& device, Communicator& communicator);

  std::byte* arena() const { return bindings_.arena; }
  Status Queue(Observer* observer = nullptr);
  Status Await() { return executor_.Await(*stream_); }
  // The rank's share of each output, after Await.
  Tensors Outputs();

 private:
  std::byte* Place(int64_t bytes, std::span<const std::byte> start = {});
  std::byte* Keep(Buffer buffer, int64_t bytes, std::span<const std::byte> start = {});

  const Job& job_;
  const Plan& plan_;
  Device& device_;
  int rank_;
  std::vector<Buffer> buffers_;
  std::vector<void*> addresses_;
  Bindings bindings_;
  Executor executor_;
  std::unique_ptr<Stream> stream_;
};

inline constexpr std::chrono::seconds kJobDeadline{30};

// Each rank's outputs, or its error, after two runs in a row on a thread of its own.
std::vector<StatusOr<Tensors>> RunOnThreads(const Job& job, const std::vector<Plan>& plans,
                                            const std::shared_ptr<Device>& device);

}  // namespace moe::test
