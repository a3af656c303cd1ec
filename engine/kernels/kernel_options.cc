#include "engine/kernels/kernel_options.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/kernels/this_build.h"
#include "ops/base/logging.h"

namespace moe {
namespace {

constexpr double kMostProbeSeconds = 3600;

std::string Variable(const char* name, std::string fallback = "") {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set one.
  return value != nullptr && *value != '\0' ? value : std::move(fallback);
}

}  // namespace

StatusOr<ProbeOptions> Completed(ProbeOptions options) {
  const char* source = options.mode.empty() ? "ENGINE_PROBES" : "probes";
  if (options.mode.empty()) options.mode = Variable(source, "here");
  absl::StripAsciiWhitespace(&options.mode);
  absl::AsciiStrToLower(&options.mode);
  MOE_REQUIRE(options.mode == "here" || options.mode == "child" || options.mode == "skip", source,
              " is ", Quoted(options.mode), ", expected here, child or skip");

  if (options.cache.empty()) options.cache = Variable("ENGINE_CACHE");
  if (options.cache == "off") options.cache.clear();

  if (options.command.empty()) {
    const std::string program = Variable("ENGINE_PROBE_PROGRAM");
    options.command = {program.empty() ? EngineProgram().string() : program, "probe"};
  }
  if (options.seconds == 0) {
    const std::string text = Variable("ENGINE_PROBE_SECONDS", "60");
    MOE_REQUIRE(absl::SimpleAtod(text, &options.seconds) && options.seconds > 0 &&
                    options.seconds <= kMostProbeSeconds,
                "ENGINE_PROBE_SECONDS is ", Quoted(text), ", expected more than 0 and at most ",
                kMostProbeSeconds);
  }
  return options;
}

StatusOr<KernelPolicy> PolicyFor(const KernelTable& table, std::string_view text, bool for_all) {
  MOE_ASSIGN_OR_RETURN(const KernelPolicy given, KernelPolicy::Parse(text));
  StatusOr<KernelPolicy> policy = KernelPolicy::Parse(Variable("ENGINE_KERNELS"));
  MOE_RETURN_IF_ERROR(Within("ENGINE_KERNELS", policy.status()));
  for (const KernelPolicy::Rule& rule : policy->rules) {
    Status known = Within("ENGINE_KERNELS", CheckRule(rule, table));
    if (known.ok() || for_all) continue;
    if (rule.wish == KernelPolicy::Wish::kAsked) return known;
    Log(Severity::kWarning, known.message());
  }
  for (const KernelPolicy::Rule& rule : given.rules) {
    if (!for_all) MOE_RETURN_IF_ERROR(CheckRule(rule, table));
    policy->rules.push_back(rule);
  }
  policy->portable_only |= given.portable_only;
  policy->invariant_only |= given.invariant_only;
  return policy;
}

}  // namespace moe
