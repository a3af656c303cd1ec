#include "engine/tools/doctor.h"

#include "engine/kernels/devices.h"
#include "engine/kernels/kernel_source.h"
#include "engine/kernels/this_build.h"

namespace moe::tools {
namespace {

Json VersionsOf(const std::vector<Library>& libraries) {
  Json versions = Json::object();
  for (const Library& library : libraries) versions[library.name] = VersionText(library.version);
  return versions;
}

// A word and its reason.
using Finding = std::pair<std::string, std::string>;

StatusOr<Finding> ExamineVariant(KernelSource& source, const Variant& variant, Precision precision,
                                 bool skip) {
  using Wish = KernelPolicy::Wish;
  const KernelPolicy& policy = source.selector().policy();
  const Wish wish = variant.portable ? Wish::kNone : policy.WishFor(variant);
  if (!variant.unmet.empty()) return Finding{"unfit", variant.unmet};
  if (wish == Wish::kForced)
    return Finding{"forced", "the kernels' list admits it without a probe"};
  if (!variant.vetoed.empty()) return Finding{"unfit", variant.vetoed};
  if (wish == Wish::kOff || (policy.portable_only && !policy.Allows(variant))) {
    return Finding{"off", "the kernels' list leaves it out"};
  }
  if (skip) {
    MOE_ASSIGN_OR_RETURN(const Verdict known, source.selector().Admit(variant, precision));
    return known.passed() ? Finding{"skipped", "probes are skipped"}
                          : Finding{"failed", known.reason};
  }
  MOE_ASSIGN_OR_RETURN(const Verdict verdict, source.ProbeAgain(variant, precision));
  return Finding{NameOf(verdict.kind),
                 verdict.passed() ? "it matches the reference" : verdict.reason};
}

Status CheckNamesOnAny(const std::vector<std::shared_ptr<Device>>& devices,
                       std::string_view kernels) {
  MOE_ASSIGN_OR_RETURN(const KernelPolicy policy, KernelPolicy::Parse(kernels));
  for (const KernelPolicy::Rule& rule : policy.rules) {
    Status known;
    for (const std::shared_ptr<Device>& device : devices) {
      known = CheckRule(rule, device->kernels());
      if (known.ok()) break;
    }
    MOE_RETURN_IF_ERROR(known);
  }
  return OkStatus();
}

StatusOr<Json> ExamineDevice(const std::shared_ptr<Device>& device, const TargetOptions& options) {
  MOE_ASSIGN_OR_RETURN(const ProbeOptions probes, Completed(options.probes));
  // What the list names need not exist on every device, nor work: that is what is to be found out.
  MOE_ASSIGN_OR_RETURN(KernelPolicy policy,
                       PolicyFor(device->kernels(), options.kernels, options.device == "auto"));
  KernelSource source(device, std::move(policy), options.dtype, probes);
  const DeviceInfo& info = device->info();
  Json variants = Json::array();
  for (const Variant* variant : device->kernels().All()) {
    if (variant->name == "reference") continue;
    for (const Precision precision : PrecisionsOf(*variant, info)) {
      MOE_ASSIGN_OR_RETURN(const Finding finding,
                           ExamineVariant(source, *variant, precision, probes.mode == "skip"));
      variants.push_back({{"op", variant->op},
                          {"variant", variant->name},
                          {"type", Cat(precision)},
                          {"needs", variant->portable ? "" : variant->needs.ToText()},
                          {"verdict", finding.first},
                          {"reason", finding.second}});
    }
  }
  const Status cached = source.Settle();
  Json report = {{"device", NameOf(*device)},
                 {"name", info.name},
                 {"architecture", info.platform.architecture},
                 {"free_bytes", device->FreeBytes().value_or(0)},
                 {"libraries", VersionsOf(info.platform.libraries)},
                 {"cache", source.cache() != nullptr ? source.cache()->path().string() : ""}};
  if (!cached.ok()) report["cache_error"] = std::string(cached.message());
  report["variants"] = std::move(variants);
  return report;
}

}  // namespace

StatusOr<Json> Examine(const TargetOptions& options, const std::vector<Library>& libraries) {
  const bool all = options.device == "auto";
  std::vector<std::shared_ptr<Device>> opened;
  Json missing = Json::array();
  for (const std::string& name : all ? DeviceNames() : std::vector{options.device}) {
    StatusOr<std::unique_ptr<Device>> device = OpenDevice(name, options.threads);
    if (device.ok()) {
      opened.push_back(*std::move(device));
    } else if (all) {
      missing.push_back({{"device", name}, {"reason", std::string(device.status().message())}});
    } else {
      return device.status();
    }
  }
  MOE_RETURN_IF_ERROR(CheckNamesOnAny(opened, options.kernels));
  Json devices = Json::array();
  for (const std::shared_ptr<Device>& device : opened) {
    MOE_ASSIGN_OR_RETURN(Json report, ExamineDevice(device, options));
    devices.push_back(std::move(report));
  }
  return Json{{"build", BuildId()},
              {"libraries", VersionsOf(libraries)},
              {"devices", std::move(devices)},
              {"missing_devices", std::move(missing)}};
}

}  // namespace moe::tools
