#include "engine/tools/ceilings.h"

#include <algorithm>
#include <limits>

#include "engine/kernels/kernel_source.h"
#include "engine/tools/workbench.h"
#include "graph/builder.h"

namespace moe::tools {
namespace {

struct Trial {
  int64_t rows;        // Of the product's input.
  int64_t side;        // Of its square weight.
  int64_t copy_bytes;  // Well past the last cache.
  int attempts;        // The best counts.
};
constexpr Trial kOnHost = {512, 2048, int64_t{256} << 20, 1};
constexpr Trial kOnGpu = {8192, 8192, int64_t{2} << 30, 3};

StatusOr<double> BestSeconds(Workbench& bench, const Trial& trial,
                             const std::function<Status()>& queue, bool may_capture = true) {
  double best = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < trial.attempts; ++attempt) {
    MOE_ASSIGN_OR_RETURN(const double seconds, bench.MedianSeconds(queue, may_capture));
    best = std::min(best, seconds);
  }
  return best;
}

// The time to multiply `rows` random rows by `weight`.
StatusOr<double> ProductSeconds(Workbench& bench, const Trial& trial, int64_t rows,
                                const Tensor& weight) {
  MOE_ASSIGN_OR_RETURN(const Tensor x, bench.Normal({rows, weight.dims[1]}));
  MOE_ASSIGN_OR_RETURN(const Tensor y, bench.Empty({rows, weight.dims[0]}));
  GraphBuilder b;
  const ValueId input = b.Input("x", {DType::kF32, {1, weight.dims[1]}, Symbol::kTokens});
  b.Output("y", b.Apply("linear", {input, b.Input("weight", {DType::kF32, weight.dims})}));
  MOE_ASSIGN_OR_RETURN(Graph graph, std::move(b).Finish());
  MOE_ASSIGN_OR_RETURN(const auto queue,
                       bench.Prepare(std::move(graph), rows, {x.data, weight.data, y.data}));
  return BestSeconds(bench, trial, queue);
}

StatusOr<double> FlopRate(Workbench& bench, const Trial& trial) {
  MOE_ASSIGN_OR_RETURN(const Tensor weight, bench.Normal({trial.side, trial.side}));
  MOE_ASSIGN_OR_RETURN(const double seconds, ProductSeconds(bench, trial, trial.rows, weight));
  return 2.0 * trial.rows * weight.dims.Count() / seconds;
}

StatusOr<double> ByteRate(Workbench& bench, const Trial& trial) {
  const Target& target = bench.target();
  MOE_ASSIGN_OR_RETURN(const int64_t free, target.device->FreeBytes());
  const int64_t rows = std::min(trial.copy_bytes, free / 4) / (trial.side * SizeOf(target.dtype));
  MOE_ASSIGN_OR_RETURN(const Tensor source, bench.Normal({std::max<int64_t>(rows, 1), trial.side}));
  MOE_ASSIGN_OR_RETURN(const Tensor copy, bench.Empty(source.dims));
  const auto queue = [&] { return bench.stream().Copy(copy.data, source.data, source.bytes()); };
  // An H100 copies a fifth slower from a captured graph, which would flatter every floor.
  MOE_ASSIGN_OR_RETURN(const double seconds,
                       BestSeconds(bench, trial, queue, /*may_capture=*/false));
  const double rate = 2.0 * source.bytes() / seconds;
  if (!target.device->info().shares_host_memory) return rate;

  // The host copies on one thread, which all threads outrun by reading a matrix once.
  MOE_ASSIGN_OR_RETURN(const double reading, ProductSeconds(bench, trial, 1, source));
  return std::max(rate, source.bytes() / reading);
}

}  // namespace

StatusOr<Ceilings> MeasureCeilings(const Target& target) {
  const Trial& trial = target.device->info().shares_host_memory ? kOnHost : kOnGpu;
  // A floor is that of the best kernels, whichever the target was told to use.
  Target best{.device = target.device, .dtype = target.dtype};
  MOE_ASSIGN_OR_RETURN(best.kernels, KernelSource::Open(target.device, "auto", target.dtype, {}));
  MOE_ASSIGN_OR_RETURN(const auto bench, Workbench::Create(best, /*seed=*/0));
  Ceilings ceilings;
  MOE_ASSIGN_OR_RETURN(ceilings.flops_per_second, FlopRate(*bench, trial));
  MOE_ASSIGN_OR_RETURN(ceilings.bytes_per_second, ByteRate(*bench, trial));
  return ceilings;
}

}  // namespace moe::tools
