#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/kernels/kernel_options.h"
#include "graph/graph.h"
#include "ops/device/communicator.h"
#include "scheduler/planner.h"

namespace moe {

class KernelSource;

// Gives memory of a device, aligned to kBufferAlignment.
using Allocator = std::function<StatusOr<Buffer>(const DeviceInfo&, int64_t bytes)>;

struct TargetOptions {
  std::string device = "auto";   // See OpenDevice.
  DType dtype = DType::kBF16;    // bf16 or f32
  std::string kernels = "auto";  // See KernelPolicy.
  int threads = 0;               // 0 shares the cores among the ranks of this machine.
  // Null on one rank. With it, opening the target and all that is done on it is collective, and a
  // GPU that is not named is chosen by the local rank.
  std::shared_ptr<Communicator> ranks;
  Overlap overlap;
  // The rank of each expert, for every layer with that many. Empty deals them out in even runs.
  std::vector<int32_t> expert_ranks;
  Allocator allocator;  // Empty takes the device's own.
  bool writable_weights = false;
  ProbeOptions probes;
  int tensor_ranks = 1;  // See PlanOptions.
  // With a value, models can be balanced, with so many more copies of experts in each layer.
  std::optional<int> expert_replicas;
};

// Where and how graphs are to run. Copies share the device.
struct Target {
  static StatusOr<Target> Open(const TargetOptions& options);

  // A view for planning alone, as rank 0 of `size` ranks joined by `link`.
  Target Imagine(int size, const Link& link, int tensor_ranks = 1) const;

  StatusOr<Plan> MakePlan(Graph graph, const Sizes& bucket) const;
  // Device memory, refused at once if the device lacks that much. `purpose` names it in the error.
  StatusOr<Buffer> Allocate(int64_t bytes, std::string_view purpose) const;

  std::shared_ptr<Device> device;
  DType dtype;
  PlanOptions planning;
  std::shared_ptr<KernelSource> kernels;
  std::shared_ptr<Communicator> ranks;
  Allocator allocator;
  bool writable_weights = false;
  bool trains = false;  // Models are loaded for a trainer: see TensorTeam::disjoint.
  std::optional<int> expert_replicas;
};

// Refuses teams that do not divide the ranks.
Status CheckTensorRanks(int tensor_ranks, int ranks);

}  // namespace moe
