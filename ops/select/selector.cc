#include "ops/select/selector.h"

#include <algorithm>

#include "ops/base/logging.h"

namespace moe {
namespace {

using Wish = KernelPolicy::Wish;

Status Refusal(const Variant& variant, Precision precision, const Verdict& verdict) {
  const std::string message =
      Cat("the kernel ", variant.FullName(), " was asked for, but cannot be used in ", precision,
          ": ", verdict.reason);
  return verdict.kind == Verdict::Kind::kDeferred ? Unavailable(message) : Unsupported(message);
}

std::string OperandsOf(const Problem& problem) {
  std::string text;
  for (size_t i = 0; i < problem.inputs.size() && i < problem.op->inputs.size(); ++i) {
    Tensor input = problem.inputs[i];
    // The size of the KV cache changes no work.
    const std::string_view name = problem.op->inputs[i].name;
    if (name == "cache" || name == "page_table") input.dims[0] = 0;
    text += input.present() ? Cat(" ", input.dtype, input.dims) : " -";
  }
  return text;
}

}  // namespace

StatusOr<Kernel> Choice::Prepare(Problem problem) const {
  problem.tile = tile;
  return variant->prepare(problem);
}

std::string Choice::ToText() const { return Cat(variant->name, tile.empty() ? "" : "/", tile); }

std::string KeyOf(const Problem& problem) {
  std::string key = Cat(problem.op->name, " ", problem.activation, OperandsOf(problem));
  for (const auto& [name, value] : problem.attributes) key += Cat(" ", name, "=", ToText(value));
  return problem.occupancy == 1 ? key : Cat(key, " occupancy=", problem.occupancy);
}

std::vector<Precision> PrecisionsOf(const Variant& variant, const DeviceInfo& device) {
  const std::vector<OperandDef>& inputs = FindOp(variant.op)->inputs;
  const bool weighted = std::ranges::count(inputs, Element::kWeight, &OperandDef::element) > 0;
  std::vector<Precision> precisions;
  for (const DType type : variant.needs.types) {
    // FP8 is never the type of a whole graph.
    if (!IsFp8(type)) precisions.push_back({type, type});
    if (IsFp8(type) && weighted) precisions.push_back({DType::kBF16, type});
  }
  const Precision widened{DType::kF32, DType::kBF16};
  if (weighted && device.widens_weights && variant.needs.Takes(widened)) {
    precisions.push_back(widened);
  }
  return precisions;
}

void Selector::Consult(Verdicts& verdicts, Prober* prober) {
  verdicts_ = &verdicts;
  prober_ = prober;
}

void Selector::Close(const Variant& variant, Precision precision, std::string reason) {
  closed_[{variant.index, precision}] = std::move(reason);
}

StatusOr<Verdict> Selector::Admit(const Variant& variant, Precision precision) const {
  using enum Verdict::Kind;
  if (variant.portable) return Verdict{kPassed};
  if (!variant.unmet.empty()) return Verdict{kFailed, "it " + variant.unmet};
  if (const auto closed = closed_.find({variant.index, precision}); closed != closed_.end()) {
    return Verdict{kFailed, closed->second};
  }
  if (policy_.WishFor(variant) == Wish::kForced) return Verdict{kPassed};
  if (!variant.vetoed.empty()) return Verdict{kFailed, "it is unfit: " + variant.vetoed};
  if (verdicts_ == nullptr || verdicts_->HasPassed(variant, precision)) return Verdict{kPassed};

  StatusOr<Verdict> verdict = prober_ != nullptr
                                  ? verdicts_->Obtain(variant, precision, *prober_)
                                  : verdicts_->Find(variant, precision).value_or(Verdict{kPassed});
  if (verdict.ok() && !verdict->passed()) {
    verdict->reason = Cat("its probe ", verdict->kind == kFailed ? "failed" : "was deferred", ": ",
                          verdict->reason);
  }
  return verdict;
}

StatusOr<bool> Selector::Qualifies(const Variant& variant, const Problem& problem) const {
  if (!policy_.Allows(variant) || !variant.Supports(problem)) return false;
  if (problem.follows && !variant.can_follow) return false;
  const Precision precision = Precision::Of(problem);
  MOE_ASSIGN_OR_RETURN(const Verdict verdict, Admit(variant, precision));
  if (verdict.passed()) return true;
  if (policy_.WishFor(variant) == Wish::kAsked) return Refusal(variant, precision, verdict);
  // A veto is no news, and one deferral speaks for all.
  const bool news = verdict.kind == Verdict::Kind::kDeferred
                        ? !warned_of_deferral_.exchange(true)
                        : variant.vetoed.empty() && verdicts_ != nullptr &&
                              verdicts_->ShouldWarn(variant, precision);
  if (news) {
    Log(Severity::kWarning, "the kernel ", variant.FullName(), " is not used in ", precision, ": ",
        verdict.reason);
  }
  return false;
}

StatusOr<Choice> Selector::SelectAsked(const Problem& problem) const {
  const Variant* insisted = nullptr;
  for (const Variant& variant : table_.VariantsOf(problem.op->name)) {
    if (policy_.WishFor(variant) != Wish::kAsked) continue;
    MOE_ASSIGN_OR_RETURN(const bool qualifies, Qualifies(variant, problem));
    if (qualifies) return Choice{&variant};
    if (!policy_.RuleFor(variant)->op.empty()) insisted = &variant;
  }
  if (insisted == nullptr) return Choice{};
  return Unsupported("the kernel ", insisted->FullName(), " was asked for, but does not take",
                     OperandsOf(problem));
}

StatusOr<Choice> Selector::SelectTimed(const Problem& problem) const {
  // A choice that follows the size of the batch would undo invariance.
  if (tuned_.empty() || policy_.invariant_only) return Choice{};
  const auto timed = tuned_.find(KeyOf(problem));
  if (timed == tuned_.end()) return Choice{};
  MOE_ASSIGN_OR_RETURN(const std::vector<Choice> rivals, Rivals(problem));
  const auto found = std::ranges::find(rivals, timed->second, &Choice::ToText);
  return found == rivals.end() ? Choice{} : *found;
}

StatusOr<Choice> Selector::Select(const Problem& problem) const {
  for (const auto select : {&Selector::SelectAsked, &Selector::SelectTimed}) {
    StatusOr<Choice> choice = (this->*select)(problem);
    if (!choice.ok() || choice->variant != nullptr) return choice;
  }
  for (const Variant& variant : table_.VariantsOf(problem.op->name)) {
    MOE_ASSIGN_OR_RETURN(const bool qualifies, Qualifies(variant, problem));
    if (qualifies) return Choice{&variant};
  }
  return Unsupported("this device has no kernel for ", problem.op->name);
}

bool Selector::HasTuned(const Problem& problem) const {
  const StatusOr<Choice> choice = Select(problem);
  return choice.ok() && !choice->variant->portable;
}

StatusOr<Kernel> Selector::Prepare(const Problem& problem, const Choice& choice) const {
  return interposer_ ? interposer_(problem, choice) : choice.Prepare(problem);
}

StatusOr<std::vector<Choice>> Selector::Rivals(const Problem& problem) const {
  std::vector<Choice> rivals;
  for (const Variant& variant : table_.VariantsOf(problem.op->name)) {
    MOE_ASSIGN_OR_RETURN(const bool qualifies, Qualifies(variant, problem));
    if (!qualifies || variant.portable) continue;
    rivals.push_back({&variant});
    for (const std::string_view tile : variant.tiles) rivals.push_back({&variant, tile});
  }
  return rivals;
}

Status Selector::CheckWishes(DType dtype) const {
  const Precision precision{dtype, dtype};
  for (const KernelPolicy::Rule& rule : policy_.rules) {
    if (rule.wish == Wish::kOff) continue;
    // A name that several ops share is of use if any of them can have it.
    Status unusable;
    bool usable = false;
    for (const Variant* variant : table_.All()) {
      if (policy_.RuleFor(*variant) != &rule) continue;
      Verdict verdict{Verdict::Kind::kFailed};
      if (!variant->unmet.empty()) {
        verdict.reason = "it " + variant->unmet;
      } else if (!variant->portable && !variant->needs.Takes(precision)) {
        verdict.reason = "it needs " + variant->needs.ToText();
      } else if (!policy_.Allows(*variant)) {
        verdict.reason =
            policy_.invariant_only ? "it is not invariant" : "it serves only invariance";
      } else {
        MOE_ASSIGN_OR_RETURN(verdict, Admit(*variant, precision));
        if (!verdict.passed()) return Refusal(*variant, precision, verdict);
        usable = true;
        continue;
      }
      unusable.Update(Refusal(*variant, precision, verdict));
    }
    if (!usable) MOE_RETURN_IF_ERROR(unusable);
  }
  return OkStatus();
}

}  // namespace moe
