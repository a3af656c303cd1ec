#include "engine/train/delayed_scaling.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/passes/placement.h"
#include "serialization/moe_layout.h"

namespace moe {
namespace {

constexpr int64_t kAmaxBytes = sizeof(float);

}  // namespace

StatusOr<DelayedScaling> DelayedScaling::Create(const AmaxSlots& slots, int64_t length,
                                                std::string_view saved, TrainingMachine& machine) {
  std::vector<Home> homes;
  const PlanOptions& planning = machine.target().planning;
  // One rank is not sharded, so it has no use for a table.
  const auto table =
      std::span(planning.expert_ranks).first(planning.ranks > 1 ? planning.expert_ranks.size() : 0);
  for (const AmaxSlots::Slot& slot : slots.slots) {
    MOE_ASSIGN_OR_RETURN(const Placement placement,
                         Placement::Make(slot.experts, planning.ranks, table));
    for (const int32_t home : placement.homes) {
      homes.push_back(
          {static_cast<int>(home / placement.per_rank), slot.first + home % placement.per_rank});
    }
  }
  const int64_t longest = kMaxBlobBytes / (std::ssize(homes) * kAmaxBytes);
  MOE_REQUIRE(length <= longest, "amax_history is ", length,
              ", but a checkpoint of this model has room for ", longest);
  DelayedScaling scaling(slots.width, length, machine);
  scaling.homes_ = std::move(homes);
  MOE_RETURN_IF_ERROR(scaling.Restore(saved));
  MOE_RETURN_IF_ERROR(scaling.UploadPeaks());
  return scaling;
}

Status DelayedScaling::Restore(std::string_view saved) {
  const int64_t update_bytes = std::ssize(homes_) * kAmaxBytes;
  if (std::ssize(saved) % update_bytes != 0) {
    return Corrupt("the checkpoint's amax history has ", saved.size(), " bytes, expected ",
                   update_bytes, " for each update");
  }
  std::vector<float> own(width_);
  while (!saved.empty()) {
    for (const Home& home : homes_) {
      float amax = 0;
      std::memcpy(&amax, saved.data(), sizeof amax);
      saved.remove_prefix(sizeof amax);
      if (!std::isfinite(amax) || amax < 0) {
        return Corrupt("the checkpoint's amax history holds ", amax);
      }
      if (home.rank == machine_->target().planning.rank) own[home.index] = amax;
    }
    history_.Observe(own);
    history_.Advance();
  }
  return OkStatus();
}

Status DelayedScaling::UploadPeaks() {
  return machine_->Upload(kPastAmax, std::as_bytes(history_.Peaks()));
}

Status DelayedScaling::BeginPass() { return machine_->Zero(kSeenAmax, width_ * kAmaxBytes); }

Status DelayedScaling::EndPass() {
  MOE_RETURN_IF_ERROR(machine_->Download(kSeenAmax, std::as_writable_bytes(std::span(seen_))));
  history_.Observe(seen_);
  return OkStatus();
}

Status DelayedScaling::Advance() {
  history_.Advance();
  return UploadPeaks();
}

StatusOr<std::string> DelayedScaling::Gather() const {
  const Target& target = machine_->target();
  std::vector<float> all(target.planning.ranks * width_);
  std::string blob;
  for (int64_t index = 0; index < history_.updates(); ++index) {
    const std::span<const float> own = history_.Update(index);
    if (target.ranks) {
      MOE_RETURN_IF_ERROR(target.ranks->AllGather("gathering the amax history", std::as_bytes(own),
                                                  std::as_writable_bytes(std::span(all))));
    } else {
      std::ranges::copy(own, all.begin());
    }
    for (const Home& home : homes_) {
      blob.append(reinterpret_cast<const char*>(&all[home.rank * width_ + home.index]), kAmaxBytes);
    }
  }
  return blob;
}

}  // namespace moe
