#pragma once

#include <memory>
#include <string>

#include "graph/graph.h"
#include "ops/device/device.h"
#include "ops/select/kernel_table.h"
#include "scheduler/plan.h"

namespace moe {

struct TargetOptions {
  std::string device = "auto";   // auto, cpu, cuda or cuda:N
  DType dtype = DType::kBF16;    // bf16 or f32
  std::string kernels = "auto";  // See KernelPolicy.
  int threads = 0;
};

// Where and how graphs are to run. Copies share the device.
struct Target {
  static StatusOr<Target> Open(const TargetOptions& options);

  StatusOr<Plan> MakePlan(const Graph& graph, const Sizes& bucket) const;
  // Device memory, refused at once if the device lacks that much. `purpose` names it in the error.
  StatusOr<Buffer> Allocate(int64_t bytes, std::string_view purpose) const;

  std::shared_ptr<Device> device;
  DType dtype;
  KernelPolicy policy;
};

}  // namespace moe
