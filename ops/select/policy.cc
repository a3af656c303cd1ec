#include "ops/select/policy.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace moe {
namespace {

using Wish = KernelPolicy::Wish;

constexpr size_t kMaxPolicyBytes = 4096;

bool IsVariantWord(std::string_view word) {
  return !word.empty() &&
         std::ranges::all_of(word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

StatusOr<KernelPolicy::Rule> ParseRule(const std::string& item) {
  KernelPolicy::Rule rule{.wish = item[0] == '-'   ? Wish::kOff
                                  : item[0] == '+' ? Wish::kForced
                                                   : Wish::kAsked};
  rule.name = item.substr(rule.wish == Wish::kAsked ? 0 : 1);
  const size_t colon = rule.name.find(':');
  if (colon != std::string::npos) {
    rule.op = rule.name.substr(0, colon);
    rule.name.erase(0, colon + 1);
  }
  MOE_REQUIRE(IsVariantWord(rule.name) && (colon == std::string::npos || IsVariantWord(rule.op)),
              "the kernels include ", Quoted(item),
              ", expected auto, portable, invariant, or a variant as in hopper, -hopper or "
              "+linear:cublaslt");
  MOE_REQUIRE(rule.op.empty() || FindOp(rule.op) != nullptr, "the kernels include ", Quoted(item),
              ", but there is no op ", Quoted(rule.op));
  return rule;
}

}  // namespace

StatusOr<KernelPolicy> KernelPolicy::Parse(std::string_view text) {
  MOE_REQUIRE(text.size() <= kMaxPolicyBytes, "the list of kernels has ", text.size(),
              " bytes, and the limit is ", kMaxPolicyBytes);
  KernelPolicy policy;
  const std::vector<std::string> items = absl::StrSplit(
      absl::AsciiStrToLower(std::string(text)), absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
  for (const std::string& item : items) {
    if (item == "portable") {
      policy.portable_only = true;
    } else if (item == "invariant") {
      policy.invariant_only = true;
    } else if (item != "auto") {
      MOE_ASSIGN_OR_RETURN(policy.rules.emplace_back(), ParseRule(item));
    }
  }
  return policy;
}

const KernelPolicy::Rule* KernelPolicy::RuleFor(const Variant& variant) const {
  const auto found = std::find_if(rules.rbegin(), rules.rend(),
                                  [&](const Rule& rule) { return rule.Names(variant); });
  return found == rules.rend() ? nullptr : &*found;
}

Wish KernelPolicy::WishFor(const Variant& variant) const {
  const Rule* rule = RuleFor(variant);
  return rule == nullptr ? Wish::kNone : rule->wish;
}

bool KernelPolicy::Allows(const Variant& variant) const {
  if (variant.portable) return true;
  if (invariant_only && variant.invariance == Invariance::kNone) return false;
  const Rule* rule = RuleFor(variant);
  const Wish wish = WishFor(variant);
  if (wish == Wish::kOff) return false;
  // "hopper" alone should not bring in what is slower than the usual choice.
  if (variant.invariance == Invariance::kSolePurpose && !invariant_only) {
    return wish != Wish::kNone && !rule->op.empty();
  }
  return !portable_only || wish != Wish::kNone;
}

Status CheckRule(const KernelPolicy::Rule& rule, const KernelTable& table) {
  std::set<std::string> names;
  for (const Variant* variant : table.All()) {
    if (variant->portable && rule.wish != Wish::kAsked) continue;
    if (rule.Names(*variant)) return OkStatus();
    if (rule.op.empty() || rule.op == variant->op) names.emplace(variant->name);
  }
  return InvalidArgument("this device has no ", rule.wish == Wish::kAsked ? "" : "tuned ",
                         "kernel variant ", Quoted(rule.ToText()),
                         "; it has: ", names.empty() ? "none" : absl::StrJoin(names, ", "));
}

}  // namespace moe
