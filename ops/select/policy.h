#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/select/kernel_table.h"

namespace moe {

// Which variants may be chosen, as the user says it: a list such as "invariant,-hopper".
//
//   auto, portable, invariant  all tuned variants, none, or those that claim invariance
//   NAME      asks for it: it goes first, and must be admitted
//   -NAME     turns it off
//   +NAME     admits it without a probe, whatever a probe or the platform has said
//
// NAME is that of a variant, as in "hopper", or of one op's, as in "linear:cublaslt". Where several
// rules name a variant, the last holds.
struct KernelPolicy {
  enum class Wish { kNone, kAsked, kOff, kForced };
  struct Rule {
    Wish wish;
    std::string op;  // Empty for every op.
    std::string name;

    bool Names(const Variant& variant) const {
      return name == variant.name && (op.empty() || op == variant.op);
    }
    std::string ToText() const { return op.empty() ? name : Cat(op, ":", name); }
  };

  bool portable_only = false;
  bool invariant_only = false;
  std::vector<Rule> rules;

  static StatusOr<KernelPolicy> Parse(std::string_view text);

  // The rule that holds for `variant`, or null.
  const Rule* RuleFor(const Variant& variant) const;
  Wish WishFor(const Variant& variant) const;
  bool Allows(const Variant& variant) const;
};

// Refuses a rule that names no variant of `table`, or turns a portable one off.
Status CheckRule(const KernelPolicy::Rule& rule, const KernelTable& table);

}  // namespace moe
