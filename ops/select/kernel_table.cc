#include "ops/select/kernel_table.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace moe {

StatusOr<KernelPolicy> KernelPolicy::Parse(std::string_view text) {
  if (text.empty() || text == "auto") return KernelPolicy{};
  if (text == "portable") return KernelPolicy{.portable_only = true};
  KernelPolicy policy{.excluded = absl::StrSplit(std::string(text), ',')};
  if (policy.excluded.front() == "invariant") {
    policy.invariant_only = true;
    policy.excluded.erase(policy.excluded.begin());
  }
  for (std::string& name : policy.excluded) {
    MOE_REQUIRE(name.starts_with('-'), "kernels is ", Quoted(text),
                ", expected auto, portable, invariant, or variants to leave out as in "
                "-hopper,-streaming");
    name.erase(0, 1);
  }
  return policy;
}

bool KernelPolicy::Allows(const Variant& variant) const {
  if (variant.portable) return true;
  if (variant.invariance == (invariant_only ? Invariance::kNone : Invariance::kSolePurpose))
    return false;
  return !portable_only && std::ranges::find(excluded, variant.name) == excluded.end();
}

void KernelTable::Add(Variant variant) {
  std::vector<Variant>& list = variants_[variant.op];
  const auto place =
      variant.portable ? list.end() : std::ranges::find(list, true, &Variant::portable);
  list.insert(place, std::move(variant));
}

std::span<const Variant> KernelTable::VariantsOf(std::string_view op) const {
  const auto found = variants_.find(op);
  if (found == variants_.end()) return {};
  return found->second;
}

const Variant* KernelTable::Select(const Problem& problem, const KernelPolicy& policy) const {
  for (const Variant& variant : VariantsOf(problem.op->name)) {
    if (policy.Allows(variant) && variant.Supports(problem)) return &variant;
  }
  return nullptr;
}

Status KernelTable::Check(const KernelPolicy& policy) const {
  std::set<std::string> names;
  for (const auto& [op, list] : variants_) {
    for (const Variant& variant : list) {
      if (!variant.portable) names.emplace(variant.name);
    }
  }
  for (const std::string& name : policy.excluded) {
    MOE_REQUIRE(names.contains(name), "this device has no tuned kernel variant ", Quoted(name),
                "; it has: ", absl::StrJoin(names, ", "));
  }
  return OkStatus();
}

}  // namespace moe
