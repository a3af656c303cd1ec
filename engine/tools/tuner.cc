#include "engine/tools/tuner.h"

#include <algorithm>

#include "engine/kernels/kernel_source.h"

namespace moe::tools {
namespace {

// Several times a GPU's L2. Filling it also keeps the GPU busy while the host queues a launch.
constexpr int64_t kGpuBallastBytes = int64_t{256} << 20;
constexpr int64_t kMostCpuBallastBytes = int64_t{64} << 20;

// A counter only counts too much.
bool MayRunAgain(const OpDef& op) {
  return std::ranges::none_of(
      op.inputs, [](const OperandDef& operand) { return operand.updated && !operand.counter; });
}

// A choice is kept for runs under any policy, so it must not be made where this one skews the
// field.
bool PolicyTakesSides(const Selector& selector, const Problem& problem) {
  return std::ranges::any_of(
      selector.table().VariantsOf(problem.op->name), [&](const Variant& variant) {
        const KernelPolicy::Wish wish = selector.policy().WishFor(variant);
        return (wish == KernelPolicy::Wish::kAsked || wish == KernelPolicy::Wish::kOff) &&
               variant.Supports(problem);
      });
}

bool HasFullSize(const Call& call, const Problem& problem) {
  return std::ranges::equal(problem.outputs, std::span(call.outputs).first(problem.outputs.size()),
                            {}, &Tensor::dims, &Tensor::dims) &&
         call.inputs[0].dims == problem.inputs[0].dims;
}

}  // namespace

Tuner::Tuner(Target target) : target_(std::move(target)) {
  target_.kernels->Interpose(std::bind_front(&Tuner::Prepare, this));
}

Tuner::~Tuner() { target_.kernels->Interpose(nullptr); }

StatusOr<std::unique_ptr<Tuner>> Tuner::Create(const Target& target, int64_t weight_bytes) {
  std::unique_ptr<Tuner> tuner(new Tuner(target));
  tuner->ballast_bytes_ = target.device->info().shares_host_memory
                              ? std::min(weight_bytes, kMostCpuBallastBytes)
                              : kGpuBallastBytes;
  MOE_ASSIGN_OR_RETURN(tuner->ballast_,
                       target.Allocate(tuner->ballast_bytes_, "emptying the caches"));
  return tuner;
}

bool Tuner::HasContest(std::string_view op) const {
  return std::ranges::any_of(contests_, [&](const auto& entry) {
    return entry.second.problem.op->name == op && entry.second.rivals.size() > 1;
  });
}

StatusOr<Contest> Tuner::Assemble(const Problem& problem, const Choice& planned) const {
  const Selector& selector = target_.kernels->selector();
  std::vector<Choice> rivals;
  if (MayRunAgain(*problem.op) && !PolicyTakesSides(selector, problem)) {
    MOE_ASSIGN_OR_RETURN(rivals, selector.Rivals(problem));
  }
  if (rivals.empty()) rivals = {planned};

  Contest contest{problem, KeyOf(problem)};
  for (const Choice& rival : rivals) {
    StatusOr<Kernel> prepared = rival.Prepare(problem);
    // A tile need not suit every problem of its variant.
    if (!prepared.ok() && !rival.tile.empty() && !contest.rivals.empty()) continue;
    MOE_RETURN_IF_ERROR(prepared.status());
    contest.kernels.push_back(*std::move(prepared));
    contest.rivals.push_back(rival);
  }
  return contest;
}

StatusOr<Kernel> Tuner::Prepare(const Problem& problem, const Choice& planned) {
  // A choice holds for any size of the KV cache, but a prepared kernel need not.
  std::string key = KeyOf(problem);
  for (const Tensor& input : problem.inputs) key += Cat(input.dims);
  if (!contests_.contains(key)) {
    MOE_ASSIGN_OR_RETURN(Contest assembled, Assemble(problem, planned));
    contests_.emplace(key, std::move(assembled));
  }
  Contest& contest = contests_.at(key);
  if (contest.rivals.size() == 1) return contest.kernels.front();
  return Kernel{
      [this, &contest](Stream& stream, const Call& call) { return Launch(contest, stream, call); },
      std::ranges::max(contest.kernels, {}, &Kernel::workspace_bytes).workspace_bytes};
}

Status Tuner::Launch(Contest& contest, Stream& stream, const Call& call) {
  Device& device = *target_.device;
  const bool raced = std::ranges::count(finished_, contest.key, &Contest::key) > 0;
  if (!raced && HasFullSize(call, contest.problem) && !device.IsCapturing(nullptr)) {
    const auto race = [&](Stream& track) -> Status {
      MOE_ASSIGN_OR_RETURN(contest.result,
                           Race(device, track, contest.kernels, call,
                                {ballast_.get(), static_cast<size_t>(ballast_bytes_)}));
      finished_.push_back(&contest);
      return OkStatus();
    };
    // A stream that launches on a thread of its own has done all earlier work, and cannot be waited
    // for from there.
    const Status timed = std::this_thread::get_id() == host_ ? race(stream) : device.Apart(race);
    MOE_RETURN_IF_ERROR(Within("timing its kernels", timed));
  }
  return contest.kernels.front().launch(stream, call);
}

}  // namespace moe::tools
