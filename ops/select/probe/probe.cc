#include "ops/select/probe/probe.h"

#include <algorithm>
#include <optional>

#include "ops/select/probe/judge.h"
#include "ops/select/probe/samples.h"
#include "ops/select/probe/trial.h"

namespace moe::probe {
namespace {

// The second launch finds the workspace as the first left it.
constexpr int kLaunches = 2;
// A CPU's workspace grows with its threads, and touching new pages would be most of a probe's time.
constexpr int64_t kMostHostDirt = 32 << 10;

// An earlier fault can leave a GPU refusing all work, which would be held against a sound variant.
Status CheckAlive(Device& device, Stream& stream) {
  MOE_ASSIGN_OR_RETURN(const Buffer memory, device.AllocateFor(stream, kBufferAlignment));
  Status status = stream.Fill(memory.get(), 0, kBufferAlignment);
  status.Update(stream.Synchronize());
  return status;
}

class Examination {
 public:
  Examination(Device& device, Device& reference, const Variant& variant, Precision precision)
      : device_(device),
        reference_(reference),
        variant_(variant),
        op_(*FindOp(variant.op)),
        precision_(precision) {}

  // Whether an error of Run is the variant's.
  bool began() const { return began_; }

  Status Run(Stream& stream) {
    MOE_RETURN_IF_ERROR(CheckAlive(device_, stream));
    began_ = true;
    for (const Case& sample : SamplesOf(op_.name, !device_.info().shares_host_memory)) {
      MOE_RETURN_IF_ERROR(Within(Cat("on the sample ", sample.name), Try(sample, stream)));
    }
    MOE_REQUIRE(trials_ > 0, "it takes none of the samples of its op");
    return OkStatus();
  }

 private:
  Status Try(const Case& sample, Stream& stream) {
    Results want = sample.expected;
    std::vector<std::string_view> tiles = variant_.tiles;
    tiles.insert(tiles.begin(), "");
    for (const Fit fit : {Fit::kExact, Fit::kPadded}) {
      Trial trial(op_, sample, precision_, fit);
      if (device_.info().shares_host_memory) trial.DirtyAtMost(kMostHostDirt);
      if ((trial.idle() && fit == Fit::kExact) || !variant_.Supports(trial.problem())) continue;
      if (want.empty() && !sample.check) {
        MOE_ASSIGN_OR_RETURN(want, Expected(sample));
      }
      for (const std::string_view tile : tiles) {
        ++trials_;
        MOE_ASSIGN_OR_RETURN(const Results got, trial.Run(device_, stream, {&variant_, tile},
                                                          tile.empty() ? kLaunches : 1));
        MOE_RETURN_IF_ERROR(Compare(sample, trial, got, want));
      }
    }
    return OkStatus();
  }

  StatusOr<Results> Expected(const Case& sample) const {
    const Trial trial(op_, sample, precision_, Fit::kExact);
    const Choice portable{&reference_.kernels().VariantsOf(op_.name).back()};
    StatusOr<Results> results;
    MOE_RETURN_IF_ERROR(reference_.Apart([&](Stream& stream) {
      results = trial.Run(reference_, stream, portable, 1);
      return OkStatus();
    }));
    return results;
  }

  Status Compare(const Case& sample, const Trial& trial, const Results& got,
                 const Results& want) const {
    if (sample.check) {
      const std::string fault = sample.check(got);
      MOE_REQUIRE(fault.empty(), fault.substr(0, fault.find('\n')));
      return OkStatus();
    }
    for (size_t i = 0; const Trial::Result& result : trial.results()) {
      // An f32 result may come of operands that were rounded on the way.
      const double tolerance =
          sample.exact ? 0
                       : std::max({ToleranceOf(result.dtype), ToleranceOf(precision_.activation),
                                   sample.least_tolerance});
      const std::string fault = Judge(got[i], want[i], tolerance, sample.nan_rows_are_free);
      MOE_REQUIRE(fault.empty(), "in ", result.name, ", ", fault);
      ++i;
    }
    return OkStatus();
  }

  Device& device_;
  Device& reference_;
  const Variant& variant_;
  const OpDef& op_;
  Precision precision_;
  bool began_ = false;
  int trials_ = 0;
};

}  // namespace

Verdict Probe(Device& device, Device& reference, const Variant& variant, Precision precision) {
  Examination examination(device, reference, variant, precision);
  const Status status = device.Apart([&](Stream& stream) { return examination.Run(stream); });
  if (status.ok()) return {Verdict::Kind::kPassed};
  const bool at_fault = examination.began() && !absl::IsResourceExhausted(status);
  return {at_fault ? Verdict::Kind::kFailed : Verdict::Kind::kDeferred,
          std::string(status.message())};
}

}  // namespace moe::probe
