// What admitting kernels costs once their verdicts are known.

#include <benchmark/benchmark.h>

#include "engine/kernels/devices.h"
#include "engine/kernels/kernel_source.h"
#include "engine/layer.h"
#include "tests/support/files.h"

namespace moe {
namespace {

TargetOptions SmallTarget(const char* probes, const std::string& cache = "off") {
  return {.device = "cpu", .dtype = DType::kF32, .threads = 1, .probes = {probes, cache}};
}

// What a plan pays for each of its nodes.
void LookUp(benchmark::State& state) {
  const Target target = Target::Open(SmallTarget("here")).value();
  const Selector& selector = target.kernels->selector();
  const Variant& variant = *selector.table().Find("grouped_gemm", "highway");
  selector.Admit(variant, {DType::kF32, DType::kF32}).value();
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(selector.Admit(variant, {DType::kF32, DType::kF32}));
  }
}
BENCHMARK(LookUp);

// The smallest layer, so that any cost beside its arithmetic would show.
void CallDirectly(benchmark::State& state, const char* probes) {
  const Target target = Target::Open(SmallTarget(probes)).value();
  const auto layer =
      Layer::Create(target, 1, {.experts = 1, .top_k = 1, .width = 1}, {.max_tokens = 1}).value();
  std::array<float, 6> data{};
  const auto tensor = [&](int at, const Dims& dims) {
    return Tensor{&data[at], DType::kF32, dims};
  };
  const LayerTensors tensors{tensor(0, {1, 1}), tensor(1, {1, 1}), tensor(2, {1, 2, 1}),
                             tensor(4, {1, 1, 1}), tensor(5, {1, 1})};
  std::vector<std::byte> workspace(layer->WorkspaceBytes(1).value());
  const std::function<Status(Stream&)> forward = [&](Stream& stream) {
    return layer->Forward(tensors, workspace, stream);
  };
  const std::shared_ptr<Verdicts> verdicts = Verdicts::Of(*target.device);
  const int64_t before = verdicts->look_ups();
  for ([[maybe_unused]] auto _ : state) {
    if (!target.device->WithNativeStream(nullptr, forward).ok())
      state.SkipWithError("the call failed");
  }
  state.counters["look_ups"] = static_cast<double>(verdicts->look_ups() - before);
}
BENCHMARK_CAPTURE(CallDirectly, probed, "here");
BENCHMARK_CAPTURE(CallDirectly, unprobed, "skip");

// All that a start pays with a cache that holds every verdict.
void OpenWithWarmCache(benchmark::State& state) {
  const test::TempDir folder;
  const std::shared_ptr<Device> device = OpenDevice("cpu", 1).value();
  KernelFacts facts;
  for (const Variant* variant : device->kernels().All()) {
    for (const Precision precision : PrecisionsOf(*variant, device->info())) {
      facts.verdicts[KernelFacts::KeyOf(*variant, precision)] = {Verdict::Kind::kPassed};
    }
  }
  if (!KernelCache(folder.path(), *device).Add(facts).ok())
    state.SkipWithError("cannot write the cache");
  for ([[maybe_unused]] auto _ : state) {
    KernelSource::Open(device, "auto", DType::kBF16, {"here", folder.path()})
        .value()
        ->WarmUp()
        .IgnoreError();
  }
}
BENCHMARK(OpenWithWarmCache)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace moe
