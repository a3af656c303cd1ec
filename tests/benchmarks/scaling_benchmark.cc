// CPU time and peak memory of each workload, at the usual scale and at ten times each size of it.

#include <benchmark/benchmark.h>

#include <string>

#include "tests/benchmarks/workloads.h"
#include "tests/faults/heap.h"

namespace moe::test {
namespace {

constexpr Scale kUsual = {.layers = 32, .experts = 64, .tokens = 512};
constexpr Scale kQwen235B = {.layers = 94, .experts = 128, .tokens = 4096};

void MeasureWorkload(benchmark::State& state, const Workload* workload, const Scale& scale) {
  const Work work = workload->prepare(scale);
  // Apart from the timed runs, which the counting would slow. It also warms them up.
  WatchHeap();
  work();
  const HeapCounts heap = StopWatchingHeap();
  for ([[maybe_unused]] const auto run : state) work();
  state.counters["peak_bytes"] = benchmark::Counter(heap.peak_bytes, benchmark::Counter::kDefaults,
                                                    benchmark::Counter::kIs1024);
  state.counters["allocations"] = heap.allocations;
}

bool RegisterWorkloads() {
  for (const Workload& workload : Workloads()) {
    std::vector<NamedScale> scales = Tenfold(kUsual);
    scales.insert(scales.begin(), {"usual", kUsual});
    if (workload.only_plans) scales.push_back({"qwen3_235b", kQwen235B});
    for (const auto& [name, scale] : scales) {
      const std::string label = std::string(workload.name) + "/" + name;
      // Steps run on a stream's thread.
      benchmark::RegisterBenchmark(label.c_str(), MeasureWorkload, &workload, scale)
          ->MeasureProcessCPUTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  return true;
}

[[maybe_unused]] const bool kWorkloadsRegistered = RegisterWorkloads();

}  // namespace
}  // namespace moe::test
