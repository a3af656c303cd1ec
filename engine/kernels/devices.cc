#include "engine/kernels/devices.h"

#include "absl/strings/numbers.h"
#include "ops/base/logging.h"
#include "ops/cpu/cpu_device.h"
#include "ops/select/back_end.h"

#ifdef MOE_CUDA
#include "ops/cuda/cuda_device.h"
#endif

namespace moe {
namespace {

#ifdef MOE_CUDA
int CountGpus() { return cuda::CountDevices(); }
StatusOr<std::unique_ptr<Device>> OpenGpu(int ordinal) { return cuda::OpenDevice(ordinal); }
#else
int CountGpus() { return 0; }
StatusOr<std::unique_ptr<Device>> OpenGpu(int /*ordinal*/) {
  return NotFound("this build has no CUDA back end; build it with ENGINE_CUDA=ON");
}
#endif

}  // namespace

StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name, int threads, int local_rank) {
  if (name == "cpu") return cpu::OpenDevice(threads);
  if (name == "cuda") return OpenGpu(local_rank % std::max(CountGpus(), 1));
  if (name == "auto") {
    auto gpu = OpenDevice("cuda", threads, local_rank);
    if (gpu.ok()) return gpu;
    Log(absl::IsNotFound(gpu.status()) ? Severity::kInfo : Severity::kWarning,
        "using the CPU: ", gpu.status().message());
    return cpu::OpenDevice(threads);
  }
  const std::string_view kind = name.substr(0, name.find(':'));
  const DeviceOpener registered = FindBackEnd(kind);
  int ordinal = 0;
  const bool well_numbered =
      kind == name ||
      (absl::SimpleAtoi(std::string(name.substr(kind.size() + 1)), &ordinal) && ordinal >= 0);
  MOE_REQUIRE(well_numbered && (kind == "cuda" || registered), "the device is ", Quoted(name),
              ", expected auto, cpu, cuda or cuda:N");
  return registered ? registered(ordinal, threads) : OpenGpu(ordinal);
}

std::string NameOf(const Device& device) {
  const DeviceInfo& info = device.info();
  return info.kind == "cpu" ? info.kind : Cat(info.kind, ":", info.ordinal);
}

std::vector<std::string> DeviceNames() {
  std::vector<std::string> names = {"cpu"};
  const int gpus = CountGpus();
  if (gpus == 0) names.emplace_back("cuda");
  for (int gpu = 0; gpu < gpus; ++gpu) names.push_back(Cat("cuda:", gpu));
  for (std::string& kind : RegisteredBackEnds()) names.push_back(std::move(kind));
  return names;
}

}  // namespace moe
