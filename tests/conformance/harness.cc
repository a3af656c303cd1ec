#include "tests/conformance/harness.h"

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "ops/cpu/cpu_device.h"
#include "ops/select/probe/judge.h"

namespace moe::conformance {
namespace {

template <typename T>
T OrThrow(StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Tensor cores take both operands in one type, so a GPU rounds the f32 gradient of logits, and a
// weight's gradient is then no more precise than that type.
bool RoundsLogitGradients(const Problem& problem, const Subject& subject) {
  const auto& in = problem.inputs;
  if (problem.op->name == "head_loss_grad") {
    return subject.device->info().kind == "cuda" && in[2].dtype != DType::kF32;
  }
  return problem.op->name == "linear_weight_grad" && subject.variant->name == "cublaslt" &&
         in[0].dtype != in[1].dtype;
}

// What is wrong with the results of a trial, a line for each.
std::string Faults(const Case& test, const Trial& trial, const Subject& subject, const Results& got,
                   const Results& want) {
  if (test.check) return test.check(got);
  if (got.size() != want.size()) return Cat(got.size(), " results, expected ", want.size());
  const bool rounded = RoundsLogitGradients(trial.problem(), subject);
  std::string faults;
  for (int i = 0; const Trial::Result& result : trial.results()) {
    const double tolerance =
        test.exact
            ? 0
            : std::max(ToleranceOf(rounded ? DType::kBF16 : result.dtype), test.least_tolerance);
    const std::string fault = Judge(got[i], want[i], tolerance, test.nan_rows_are_free);
    if (!fault.empty()) faults += Cat(faults.empty() ? "" : "\n", result.name, ": ", fault);
    ++i;
  }
  return faults;
}

bool SameBits(const Results& a, const Results& b) {
  return std::ranges::equal(
      a, b, [](auto& x, auto& y) { return x.dims == y.dims && !FirstDifferentBits(x, y); });
}

}  // namespace

Harness::Harness(const OpDef& op, std::vector<Subject> subjects, Report report)
    : op_(op),
      subjects_(std::move(subjects)),
      trials_(subjects_.size()),
      report_(std::move(report)),
      cpu_(OrThrow(cpu::OpenDevice(static_cast<int>(std::thread::hardware_concurrency())))) {}

void Harness::Run(const Case& test) {
  using enum DType;
  const auto all = [](const DeviceInfo&) { return true; };
  RunIn({kF32, kF32}, test, all);
  RunIn({kBF16, kBF16}, test, all);
  if (std::ranges::count(op_.inputs, Element::kWeight, &OperandDef::element) == 0) return;
  RunIn({kF32, kBF16}, test, [](const DeviceInfo& info) { return info.widens_weights; });
  if (test.heavy) return;
  const auto cpus = [](const DeviceInfo& info) { return info.kind == "cpu"; };
  RunIn({kBF16, kF32}, test, cpus);
  if (!test.expected.empty()) RunIn({kF32, kF16}, test, cpus);
}

void Harness::RunIn(Precision precision, const Case& test, bool (*takes_part)(const DeviceInfo&)) {
  const auto runs = [&](const Subject& subject) {
    return takes_part(subject.device->info()) && !(subject.slow && test.heavy);
  };
  if (std::ranges::none_of(subjects_, runs)) return;

  Results want = test.expected;
  // Fits and tiles mostly give the same bits, which need judging only once.
  std::map<const Variant*, Results> passed;
  for (const Fit fit : {Fit::kExact, Fit::kShrunk, Fit::kPadded}) {
    const Trial trial(op_, test, precision, fit);
    if (trial.idle() && fit != Fit::kPadded) continue;
    StatusOr<Results> previous;
    for (int i = 0; i < subjects_.size(); ++i) {
      const auto& [device, variant, slow, twin, tile] = subjects_[i];
      if (!tile.empty() && fit != Fit::kPadded) continue;
      const Choice choice{variant, tile};
      if (!runs(subjects_[i]) || !variant->Supports(trial.problem())) continue;
      if (want.empty() && !test.check) want = Reference(test, precision);
      ++trials_[i];

      Stream& stream = StreamOf(*device);
      StatusOr<Results> got = trial.Run(*device, stream, choice, twin ? 1 : 2);
      std::string fault = Cat(got.status().message());
      if (got.ok() && (!passed.contains(variant) || !SameBits(*got, passed[variant]))) {
        fault = Faults(test, trial, subjects_[i], *got, want);
        if (fault.empty()) passed.try_emplace(variant, *got);
      }
      if (fault.empty() && twin && previous.ok() && !SameBits(*got, *previous)) {
        fault = "its bits differ from its twin's";
      }
      previous = std::move(got);
      if (fault.empty()) continue;
      report_(Cat(op_.name, ", variant ", choice.ToText(), ", case ", test.name, " (",
                  precision.activation, " x ", precision.weight, ", ", NameOf(fit), ") on ",
                  device->info().name, ": ", fault));
      if (!stream.Synchronize().ok()) throw std::runtime_error("the device has failed");
    }
  }
}

void Harness::Finish() {
  for (int i = 0; i < subjects_.size(); ++i) {
    if (trials_[i] > 0) continue;
    report_(Cat(op_.name, ", variant ", subjects_[i].variant->name, " met no case"));
  }
}

Results Harness::Reference(const Case& test, Precision precision) {
  const Trial trial(op_, test, precision, Fit::kExact);
  return OrThrow(
      trial.Run(*cpu_, StreamOf(*cpu_), {&cpu_->kernels().VariantsOf(op_.name).back()}, 1));
}

Stream& Harness::StreamOf(Device& device) {
  std::unique_ptr<Stream>& stream = streams_[&device];
  if (stream == nullptr) {
    stream = OrThrow(device.CreateStream(Priority::kNormal));
    anchors_.push_back(OrThrow(device.AllocateFor(*stream, 1)));
  }
  return *stream;
}

}  // namespace moe::conformance
