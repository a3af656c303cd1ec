#include "ops/select/kernel_table.h"

#include <algorithm>

namespace moe {

void KernelTable::Add(Variant variant) {
  std::vector<Variant>& list = variants_[variant.op];
  const auto portable = std::ranges::find(list, true, &Variant::portable);
  if (Find(variant.op, variant.name) != nullptr || (variant.portable && portable != list.end()))
    return;
  variant.index = size_++;
  variant.unmet = variant.needs.Unmet(platform_);
  list.insert(portable, std::move(variant));
}

void KernelTable::Inherit(const KernelTable& base) {
  for (const Variant* variant : base.All()) Add(*variant);
}

Status KernelTable::DeclareUnfit(std::string_view op, std::string_view name, std::string reason) {
  auto* variant = const_cast<Variant*>(Find(op, name));
  MOE_REQUIRE(variant != nullptr && !variant->portable, "there is no tuned variant ", op, ":",
              name);
  MOE_REQUIRE(!reason.empty(), "declaring ", variant->FullName(), " unfit takes a reason");
  variant->vetoed = std::move(reason);
  return OkStatus();
}

std::span<const Variant> KernelTable::VariantsOf(std::string_view op) const {
  const auto found = variants_.find(op);
  if (found == variants_.end()) return {};
  return found->second;
}

std::vector<const Variant*> KernelTable::All() const {
  std::vector<const Variant*> all;
  for (const auto& [op, list] : variants_) {
    for (const Variant& variant : list) all.push_back(&variant);
  }
  return all;
}

const Variant* KernelTable::Find(std::string_view op, std::string_view name) const {
  const std::span<const Variant> list = VariantsOf(op);
  const auto found = std::ranges::find(list, name, &Variant::name);
  return found == list.end() ? nullptr : &*found;
}

const Variant* KernelTable::Part(const Problem& problem) const {
  for (const Variant& variant : VariantsOf(problem.op->name)) {
    if (variant.invariance != Invariance::kSolePurpose && variant.unfit().empty() &&
        variant.Supports(problem)) {
      return &variant;
    }
  }
  return nullptr;
}

}  // namespace moe
