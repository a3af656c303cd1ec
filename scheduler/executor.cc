#include "scheduler/executor.h"

#include <algorithm>

namespace moe {
namespace {

std::byte* Address(const Region& region, const Bindings& bindings) {
  void* base = region.slot == kArena ? bindings.arena : bindings.values[region.slot];
  return static_cast<std::byte*>(base) + region.offset;
}

Tensor Bind(const Operand& operand, const Bindings& bindings) {
  if (operand.value == kAbsent) return {};
  const TensorType& type = operand.type;
  const bool counted = bindings.live_counts != nullptr && type.symbol != Symbol::kNone &&
                       type.symbol != Symbol::kCapacity;
  // Chunks lie end to end at the run's sizes, which may be less than the bucket's.
  const int64_t closer = operand.chunk * (operand.region.bytes - type.Bytes(bindings.sizes));
  return {.data = Address(operand.region, bindings) - closer,
          .dtype = type.dtype,
          .dims = type.Resolve(bindings.sizes),
          .live_count = counted ? bindings.live_counts + static_cast<int>(type.symbol) : nullptr,
          .rows_per_count = type.dims[0]};
}

Status Queue(const Step& step, const Bindings& bindings, Stream& stream, Call call) {
  call.workspace = Address(step.workspace, bindings);
  call.spare_multiprocessors = step.spare_multiprocessors;
  const auto bind = [&](const Operand& operand) { return Bind(operand, bindings); };
  std::ranges::transform(step.inputs, call.inputs.begin(), bind);
  std::ranges::transform(step.outputs, call.outputs.begin(), bind);
  if (step.gate.value != kAbsent && call.communicator != nullptr) {
    // The transfer waits twice, and opens the gate itself when it gives up.
    const std::chrono::nanoseconds patience = 3 * call.communicator->deadline();
    call.gate = {bind(step.gate).as<int32_t>(), patience.count(),
                 call.communicator->link().sharers};
  }
  if (step.kind == Step::Kind::kCollective) {
    MOE_REQUIRE(call.communicator != nullptr, "a plan for several ranks cannot run on one");
    return step.kernel.launch(stream, call);
  }

  // A chunk in the middle of a prompt wants no logits, which leaves the head nothing to do.
  const auto outputs = std::span(call.outputs).first(step.outputs.size());
  if (!outputs.empty() &&
      std::ranges::all_of(outputs, [](const Tensor& t) { return t.dims[0] == 0; })) {
    return OkStatus();
  }
  return Within(step.name, stream.Launch(step.kernel, call));
}

}  // namespace

Status Executor::Reserve(Device& device, const Plan& plan) {
  if (plan.events > 0 && collective_ == nullptr) {
    if (communicator_ != nullptr) collective_ = communicator_->lent_stream();
    if (collective_ == nullptr) {
      MOE_ASSIGN_OR_RETURN(own_collective_, device.CreateStream(Priority::kHigh));
      collective_ = own_collective_.get();
    }
  }
  while (events_.size() < plan.events) {
    MOE_ASSIGN_OR_RETURN(auto event, device.CreateEvent());
    events_.push_back(std::move(event));
  }
  return OkStatus();
}

Status Executor::Run(const Plan& plan, const Bindings& bindings, Stream& compute,
                     Observer* observer, Part part) {
  const auto run = [&](const Step& step, int index) {
    Stream& stream = step.stream == StreamKind::kCompute ? compute : *collective_;
    if (step.kind == Step::Kind::kRecord) return stream.Record(*events_[step.event]);
    if (step.kind == Step::Kind::kWait) return stream.Wait(*events_[step.event]);
    if (observer != nullptr) MOE_RETURN_IF_ERROR(observer->Before(step, index, stream));
    stream.BeginRange(step.name);
    const Status queued =
        Queue(step, bindings, stream, {.communicator = communicator_, .step = index});
    stream.EndRange();
    MOE_RETURN_IF_ERROR(queued);
    return observer != nullptr ? observer->After(step, index, stream) : OkStatus();
  };
  const int all = static_cast<int>(plan.steps.size());
  const int turn = all - plan.backward_steps;
  const int end = part == Part::kForward ? turn : all;
  for (int index = part == Part::kBackward ? turn : 0; index < end; ++index) {
    Status status = run(plan.steps[index], index);
    if (status.ok()) continue;
    if (communicator_ != nullptr) communicator_->Abort(status);
    return status;
  }
  return OkStatus();
}

Status Executor::Await(Stream& compute) {
  if (communicator_ == nullptr) return compute.Synchronize();
  Status status = communicator_->Await(compute);
  if (status.ok()) return status;
  // A run that was cut short has not joined its collective stream.
  communicator_->Abort(status);
  if (collective_ != nullptr) communicator_->Await(*collective_).IgnoreError();
  return status;
}

}  // namespace moe
