#include "scheduler/executor.h"

#include <algorithm>

namespace moe {
namespace {

void* Address(const Region& region, const Bindings& bindings) {
  void* base = region.slot == kArena ? bindings.arena : bindings.values[region.slot];
  return static_cast<std::byte*>(base) + region.offset;
}

Tensor Bind(const Operand& operand, const Bindings& bindings) {
  if (operand.value == kAbsent) return {};
  const TensorType& type = operand.type;
  const bool counted = bindings.live_counts != nullptr && type.symbol != Symbol::kNone;
  return {.data = Address(operand.region, bindings),
          .dtype = type.dtype,
          .dims = type.Resolve(bindings.sizes),
          .live_count = counted ? bindings.live_counts + static_cast<int>(type.symbol) : nullptr,
          .rows_per_count = type.dims[0],
          .constant = operand.constant};
}

Status Launch(const Step& step, const Bindings& bindings, Stream& stream) {
  Call call{.workspace = Address(step.workspace, bindings)};
  const auto bind = [&](const Operand& operand) { return Bind(operand, bindings); };
  std::ranges::transform(step.inputs, call.inputs.begin(), bind);
  std::ranges::transform(step.outputs, call.outputs.begin(), bind);

  // A chunk in the middle of a prompt wants no logits, which leaves the head nothing to do.
  const auto outputs = std::span(call.outputs).first(step.outputs.size());
  if (!outputs.empty() &&
      std::ranges::all_of(outputs, [](const Tensor& t) { return t.dims[0] == 0; })) {
    return OkStatus();
  }
  return Within(step.op->name, stream.Launch(step.kernel, call));
}

}  // namespace

Status Executor::Reserve(Device& device, const Plan& plan) {
  if (plan.events > 0 && collective_ == nullptr) {
    MOE_ASSIGN_OR_RETURN(collective_, device.CreateStream(Priority::kHigh));
  }
  while (events_.size() < plan.events) {
    MOE_ASSIGN_OR_RETURN(auto event, device.CreateEvent());
    events_.push_back(std::move(event));
  }
  return OkStatus();
}

Status Executor::Run(const Plan& plan, const Bindings& bindings, Stream& compute) {
  for (const Step& step : plan.steps) {
    Stream& stream = step.stream == StreamKind::kCompute ? compute : *collective_;
    switch (step.kind) {
      case Step::Kind::kLaunch:
        MOE_RETURN_IF_ERROR(Launch(step, bindings, stream));
        break;
      case Step::Kind::kRecord:
        MOE_RETURN_IF_ERROR(stream.Record(*events_[step.event]));
        break;
      case Step::Kind::kWait:
        MOE_RETURN_IF_ERROR(stream.Wait(*events_[step.event]));
        break;
    }
  }
  return OkStatus();
}

}  // namespace moe
