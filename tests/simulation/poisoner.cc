#include "tests/simulation/poisoner.h"

#include <algorithm>

#include "tests/simulation/device.h"

namespace moe::simulation {

Poisoner::Poisoner(const Plan& plan, std::byte* arena) : arena_(arena) {
  for (const Step& step : plan.steps) {
    ForEachTemporary(step, [&](const Operand& operand) {
      Temporary& temporary = temporaries_[operand.value];
      temporary.begin = std::min(temporary.begin, operand.region.offset);
      temporary.end = std::max(temporary.end, operand.region.offset + operand.region.bytes);
      ++temporary.uses;
    });
  }
}

// Nothing may come between a launch and the checks on either side of it.
Status Poisoner::Before(const Step& step, int index, Stream& stream) {
  SimulatedStream& queue = SimulatedStream::Of(stream);
  queue.Hold(step.kind == Step::Kind::kLaunch);
  queue.Push(
      {.name = step.name, .run = [this, &step, index] { return CheckIndices(step, index); }});
  return OkStatus();
}

Status Poisoner::After(const Step& step, int /*index*/, Stream& stream) {
  SimulatedStream& queue = SimulatedStream::Of(stream);
  queue.Hold(false);
  queue.Push({.name = step.name, .run = [this, &step] {
                Finish(step);
                return OkStatus();
              }});
  return OkStatus();
}

std::span<std::byte> Poisoner::BytesOf(const Temporary& temporary) const {
  return {arena_ + temporary.begin, arena_ + temporary.end};
}

Status Poisoner::CheckIndices(const Step& step, int index) const {
  for (const Operand& operand : step.inputs) {
    if (!temporaries_.contains(operand.value) || IsFloat(operand.type.dtype)) continue;
    const Temporary& temporary = temporaries_.at(operand.value);
    if (!std::ranges::equal(BytesOf(temporary), temporary.written)) {
      return Internal("step ", index, " (", step.name, ") would follow value ", operand.value,
                      ", which is unwritten or overwritten");
    }
  }
  return OkStatus();
}

void Poisoner::Finish(const Step& step) {
  ForEachTemporary(step, [&](const Operand& operand) {
    Temporary& temporary = temporaries_.at(operand.value);
    const std::span<std::byte> bytes = BytesOf(temporary);
    if (operand.written && !IsFloat(operand.type.dtype)) {
      temporary.written.assign(bytes.begin(), bytes.end());
    }
    if (++temporary.finished % temporary.uses != 0) return;
    std::ranges::fill(bytes, std::byte{kDirt});
    temporary.written.clear();
  });
}

}  // namespace moe::simulation
