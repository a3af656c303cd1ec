#include "scheduler/checker.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <unordered_map>

namespace moe {
namespace {

// Times count from 1: step i happens at i + 2, and time 1 of the compute stream is the run's start.
using VectorClock = std::array<int, kStreamCount>;
constexpr int kFirstStepTime = 2;
constexpr int kCompute = static_cast<int>(StreamKind::kCompute);

// What has happened to a run of bytes.
struct History {
  ValueId holds = kAbsent;
  ValueId gate = kAbsent;  // That the transfer which writes them raises.
  VectorClock written{};
  VectorClock read{};
};

// The histories of a slot, each reaching from its key to the next.
class ByteMap {
 public:
  // With `alike`, the visits must leave the region's runs with one history, and they become one.
  template <typename Visit>
  Status ForEach(const Region& region, bool alike, Visit visit) {
    if (region.bytes <= 0) return OkStatus();
    if (runs_.empty()) runs_[0] = {};
    const int64_t end = region.offset + region.bytes;
    const auto first = Split(std::prev(runs_.upper_bound(region.offset)), region.offset);
    auto run = first;
    for (; run->first < end; ++run) {
      const auto next = std::next(run);
      if (next == runs_.end() || next->first > end) Split(run, end);
      MOE_RETURN_IF_ERROR(visit(run->second));
    }
    if (alike) runs_.erase(std::next(first), run);
    return OkStatus();
  }

 private:
  using Runs = std::map<int64_t, History>;

  // Returns the part of `run` that starts `at`.
  Runs::iterator Split(Runs::iterator run, int64_t at) {
    return run->first == at ? run : runs_.emplace_hint(std::next(run), at, run->second);
  }

  Runs runs_;
};

class Checker {
 public:
  explicit Checker(const Plan& plan) : plan_(plan) { clocks_[kCompute][kCompute] = 1; }

  Status Run() {
    for (int index = 0; index < plan_.steps.size(); ++index) {
      const Status status = Visit(plan_.steps[index], index + kFirstStepTime);
      if (!status.ok())
        return Internal("the plan is unsound: ", Name(index + kFirstStepTime), " ",
                        status.message());
    }
    for (int stream = 0; stream < kStreamCount; ++stream) {
      if (last_launch_[stream] > clocks_[kCompute][stream]) {
        return Internal("the plan is unsound: ", Name(last_launch_[stream]),
                        " can outlast the run");
      }
    }
    return OkStatus();
  }

 private:
  std::string Name(int time) const {
    const Step& step = plan_.steps[time - kFirstStepTime];
    return Cat("step ", time - kFirstStepTime, " (", step.op != nullptr ? step.name : "event", ")");
  }

  Status Visit(const Step& step, int time) {
    const int stream = static_cast<int>(step.stream);
    VectorClock& clock = clocks_[stream];
    clock[stream] = time;
    MOE_REQUIRE(step.kind != Step::Kind::kCollective || step.stream == StreamKind::kCollective,
                "is a collective off the collective stream");
    if (step.works()) return VisitLaunch(step, stream);

    MOE_REQUIRE(step.event >= 0 && step.event < plan_.events, "names no event of the plan");
    if (step.kind == Step::Kind::kRecord) {
      events_[step.event] = clock;
      return OkStatus();
    }
    const auto recorded = events_.find(step.event);
    MOE_REQUIRE(recorded != events_.end(), "waits for an event that has not been recorded");
    for (int other = 0; other < kStreamCount; ++other) {
      clock[other] = std::max(clock[other], recorded->second[other]);
    }
    return OkStatus();
  }

  Status VisitLaunch(const Step& step, int stream) {
    MOE_REQUIRE(clocks_[stream][kCompute] > 0, "can start before the run does");
    last_launch_[stream] = clocks_[stream][stream];

    const bool transfers = step.kind == Step::Kind::kCollective;
    const ValueId raised = transfers ? step.gate.value : kAbsent;
    const ValueId awaited = transfers ? kAbsent : step.gate.value;

    // Writes go first, so that one which lands on an input of the same launch is seen by its read.
    MOE_REQUIRE(step.workspace.bytes >= step.kernel.workspace_bytes, "has too small a workspace");
    for (const Operand& output : step.outputs)
      MOE_RETURN_IF_ERROR(Write(output.region, output.value, stream, raised));
    MOE_RETURN_IF_ERROR(Write(step.workspace, kAbsent, stream));
    for (const std::vector<Operand>* operands : {&step.outputs, &step.inputs}) {
      for (const Operand& operand : *operands) {
        if (operand.value == kAbsent) continue;
        MOE_REQUIRE(operand.region.bytes >= operand.type.Bytes(plan_.bucket),
                    "has too small a region for value ", operand.value);
        MOE_RETURN_IF_ERROR(
            Read(operand, stream, &operand == step.inputs.data() ? awaited : kAbsent));
        if (operand.written)
          MOE_RETURN_IF_ERROR(Write(operand.region, operand.value, stream, raised));
      }
    }
    return step.gate.value == kAbsent ? OkStatus() : Read(step.gate, stream);
  }

  Status RequireAfter(const VectorClock& earlier, int stream) const {
    for (int other = 0; other < kStreamCount; ++other) {
      MOE_REQUIRE(earlier[other] <= clocks_[stream][other], "races with ", Name(earlier[other]));
    }
    return OkStatus();
  }

  Status RequireInside(const Region& region) const {
    MOE_REQUIRE(region.offset >= 0 &&
                    (region.slot != kArena || region.offset + region.bytes <= plan_.arena_bytes),
                "reaches outside the arena");
    return OkStatus();
  }

  ByteMap& BytesOf(Slot slot) {
    const size_t index = slot - kArena;
    if (index >= slots_.size()) slots_.resize(index + 1);
    return slots_[index];
  }

  // A reader that waits at `gate` may run beside the writer that raises it.
  Status Read(const Operand& operand, int stream, ValueId gate = kAbsent) {
    MOE_RETURN_IF_ERROR(RequireInside(operand.region));
    ByteMap& bytes = BytesOf(operand.region.slot);
    return bytes.ForEach(operand.region, /*alike=*/false, [&](History& history) -> Status {
      MOE_REQUIRE(gate == kAbsent || gate == history.gate, "waits at a gate that nothing raises");
      if (gate == kAbsent) MOE_RETURN_IF_ERROR(RequireAfter(history.written, stream));
      MOE_REQUIRE(operand.region.slot != kArena || history.holds == operand.value,
                  "does not find value ", operand.value, ", which is unwritten or overwritten");
      history.read[stream] = clocks_[stream][stream];
      return OkStatus();
    });
  }

  Status Write(const Region& region, ValueId value, int stream, ValueId gate = kAbsent) {
    if (region.bytes == 0) return OkStatus();
    MOE_RETURN_IF_ERROR(RequireInside(region));
    ByteMap& bytes = BytesOf(region.slot);
    return bytes.ForEach(region, /*alike=*/true, [&](History& history) -> Status {
      MOE_RETURN_IF_ERROR(RequireAfter(history.written, stream));
      MOE_RETURN_IF_ERROR(RequireAfter(history.read, stream));
      history = {.holds = value, .gate = gate};
      history.written[stream] = clocks_[stream][stream];
      return OkStatus();
    });
  }

  const Plan& plan_;
  std::array<VectorClock, kStreamCount> clocks_{};
  VectorClock last_launch_{};
  std::unordered_map<int, VectorClock> events_;
  std::deque<ByteMap> slots_;  // From kArena on.
};

}  // namespace

Status CheckPlan(const Plan& plan) { return Checker(plan).Run(); }

}  // namespace moe
