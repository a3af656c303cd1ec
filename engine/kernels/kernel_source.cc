#include "engine/kernels/kernel_source.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "engine/agreement.h"
#include "engine/kernels/child_prober.h"
#include "engine/kernels/local_prober.h"
#include "ops/base/logging.h"

namespace moe {
namespace {

// What ranks must have alike in their policies. Each may turn off what it likes.
std::string WishesOf(const KernelPolicy& policy) {
  std::string wishes = policy.invariant_only ? "invariant" : "auto";
  for (const KernelPolicy::Rule& rule : policy.rules) {
    if (rule.wish == KernelPolicy::Wish::kAsked) wishes += "," + rule.ToText();
  }
  return wishes;
}

size_t HashOf(const TunedChoices& choices) {
  std::string text;
  for (const auto& [key, choice] : choices) text.append(key).append(choice);
  return std::hash<std::string>()(text);
}

}  // namespace

KernelSource::KernelSource(std::shared_ptr<Device> device, KernelPolicy policy, DType dtype,
                           const ProbeOptions& probes)
    : device_(std::move(device)),
      dtype_(dtype),
      selector_(device_->kernels(), std::move(policy)),
      verdicts_(Verdicts::Of(*device_)) {
  // A child would not disturb a capture, but it would hold it up.
  const bool capturing = device_->IsCapturing(probes.stream);
  if (probes.mode == "child" && !capturing) {
    prober_ = std::make_unique<ChildProber>(*device_, probes.command, probes.seconds);
  } else {
    prober_ = std::make_unique<LocalProber>(*device_, capturing);
  }
  selector_.Consult(*verdicts_, probes.mode == "skip" ? nullptr : static_cast<Prober*>(this));
  if (probes.cache.empty()) return;
  cache_.emplace(probes.cache, *device_);
  ReadCache();
}

StatusOr<std::shared_ptr<KernelSource>> KernelSource::Open(std::shared_ptr<Device> device,
                                                           std::string_view kernels, DType dtype,
                                                           const ProbeOptions& options) {
  MOE_ASSIGN_OR_RETURN(const ProbeOptions probes, Completed(options));
  MOE_ASSIGN_OR_RETURN(KernelPolicy policy, PolicyFor(device->kernels(), kernels));
  auto source = std::make_shared<KernelSource>(std::move(device), std::move(policy), dtype, probes);
  const Status possible = source->selector_.CheckWishes(dtype);
  source->Settle().IgnoreError();
  MOE_RETURN_IF_ERROR(possible);
  return source;
}

void KernelSource::ReadCache() {
  KernelFacts facts = cache_->Read();
  // What this process has found already is news to a cache that lacks it.
  for (const auto& [variant, precision] : Subjects()) {
    const std::optional<Verdict> known = verdicts_->Find(*variant, precision);
    if (!known) continue;
    const std::string key = KernelFacts::KeyOf(*variant, precision);
    if (!facts.verdicts.contains(key)) news_.verdicts.emplace(key, *known);
  }
  for (auto& [key, verdict] : facts.verdicts) {
    if (!verdict.passed()) verdict.reason += " (as cached; `engine doctor` probes again)";
    const std::vector<std::string> words = absl::StrSplit(key, absl::ByAnyChar(": "));
    if (words.size() != 4) continue;
    const Variant* variant = device_->kernels().Find(words[0], words[1]);
    const std::optional<DType> activation = ParseDType(words[2]);
    const std::optional<DType> weight = ParseDType(words[3]);
    if (variant == nullptr || !activation || !weight) continue;
    // What this process has seen for itself stands.
    const Precision precision{*activation, *weight};
    if (!verdicts_->Find(*variant, precision)) verdicts_->Set(*variant, precision, verdict);
  }
  selector_.Prefer(std::move(facts.choices));
}

StatusOr<Verdict> KernelSource::Probe(const Variant& variant, Precision precision) {
  MOE_ASSIGN_OR_RETURN(Verdict verdict, prober_->Probe(variant, precision));
  if (verdict.kind != Verdict::Kind::kDeferred) {
    const std::lock_guard lock(mutex_);
    news_.verdicts.insert_or_assign(KernelFacts::KeyOf(variant, precision), Verdict(verdict));
  }
  return verdict;
}

StatusOr<Verdict> KernelSource::ProbeAgain(const Variant& variant, Precision precision) {
  MOE_ASSIGN_OR_RETURN(Verdict verdict, Probe(variant, precision));
  verdicts_->Set(variant, precision, verdict);
  return verdict;
}

Status KernelSource::Settle() {
  prober_->Rest();
  KernelFacts news;
  {
    const std::lock_guard lock(mutex_);
    std::swap(news, news_);
  }
  if (!cache_ || news.empty()) return OkStatus();
  Status stored = cache_->Add(news);
  if (!stored.ok()) Log(Severity::kInfo, "the probes' verdicts are not cached: ", stored.message());
  return stored;
}

std::vector<KernelSource::Subject> KernelSource::Subjects() const {
  std::vector<Subject> subjects;
  for (const Variant* variant : device_->kernels().All()) {
    if (variant->portable) continue;
    for (const Precision precision : PrecisionsOf(*variant, device_->info())) {
      // An optimiser's graph is f32 whatever the model's is.
      if (precision.activation == dtype_ || precision == Precision{DType::kF32, DType::kF32}) {
        subjects.emplace_back(variant, precision);
      }
    }
  }
  return subjects;
}

Status KernelSource::WarmUp() {
  const auto admit_all = [&]() -> Status {
    for (const auto& [variant, precision] : Subjects()) {
      if (!selector_.policy().Allows(*variant)) continue;
      MOE_ASSIGN_OR_RETURN(const Verdict verdict, selector_.Admit(*variant, precision));
      if (verdict.kind == Verdict::Kind::kDeferred) {
        return Unavailable("cannot warm up ", variant->FullName(), ": ", verdict.reason);
      }
    }
    return OkStatus();
  };
  Status status = admit_all();
  Settle().IgnoreError();
  return status;
}

Status KernelSource::AgreeWith(Communicator& ranks) {
  const std::vector<Subject> subjects = Subjects();
  std::vector<uint8_t> usable(subjects.size());
  Status status;
  for (size_t i = 0; i < subjects.size() && status.ok(); ++i) {
    const auto& [variant, precision] = subjects[i];
    if (!selector_.policy().Allows(*variant)) continue;
    const StatusOr<Verdict> verdict = selector_.Admit(*variant, precision);
    status = verdict.status();
    usable[i] = verdict.ok() && verdict->passed() ? 1 : 0;
  }
  Settle().IgnoreError();
  constexpr std::string_view kWhat = "choosing kernels";
  MOE_RETURN_IF_ERROR(
      Agree(&ranks, kWhat, status,
            {{"the kernels asked for", WishesOf(selector_.policy()), /*shown=*/true},
             {"the number of kernel variants", Cat(subjects.size()), /*shown=*/true}}));

  std::vector<uint8_t> all(usable.size() * ranks.size());
  MOE_RETURN_IF_ERROR(ranks.AllGather(kWhat, std::as_bytes(std::span(usable)),
                                      std::as_writable_bytes(std::span(all))));
  for (size_t at = 0; at < all.size(); ++at) {
    const size_t i = at % subjects.size();
    const auto& [variant, precision] = subjects[i];
    // A probe that was deferred here must not open the variant later, on this rank alone.
    const bool open_here =
        usable[i] != 0 || (variant->unfit().empty() && !verdicts_->Find(*variant, precision));
    if (all[at] == 0 && open_here) {
      selector_.Close(*variant, precision, Cat("rank ", at / subjects.size(), " cannot use it"));
    }
  }

  std::vector<size_t> hashes(ranks.size());
  MOE_RETURN_IF_ERROR(GatherFromRanks(&ranks, kWhat, HashOf(selector_.tuned()), std::span(hashes)));
  if (std::ranges::count(hashes, hashes.front()) < ranks.size()) {
    Log(Severity::kInfo, "the ranks' caches hold different timed choices, so none is used");
    selector_.Prefer({});
  }
  return OkStatus();
}

Status KernelSource::StoreChoices(const TunedChoices& choices) {
  MOE_REQUIRE(cache_.has_value(), "there is no cache to store the choices in");
  MOE_RETURN_IF_ERROR(cache_->Add({.choices = choices}));
  selector_.Prefer(cache_->Read().choices);
  return OkStatus();
}

}  // namespace moe
