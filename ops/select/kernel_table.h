#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/defs/op_def.h"
#include "ops/device/kernel.h"

namespace moe {

// Whether a row's result has the same bits whatever other rows the call has, and however many.
// A variant that claims so must not let the number of rows decide which problems it supports,
// unless what takes its place gives the same bits.
enum class Invariance {
  kNone,
  kClaimed,
  kSolePurpose,  // Claimed, and the variant is chosen only where that is asked for.
};

// One way to compute an op on a device.
struct Variant {
  std::string_view op;
  std::string_view name;
  // A portable variant takes every problem, is invariant, and stands last. Fusion is done only for
  // tuned ones.
  bool portable = false;
  Invariance invariance = Invariance::kNone;
  // Null takes every problem.
  std::function<bool(const Problem&)> supports;
  std::function<StatusOr<Kernel>(const Problem&)> prepare;

  bool Supports(const Problem& problem) const { return !supports || supports(problem); }
};

// Which variants may be chosen.
struct KernelPolicy {
  bool portable_only = false;
  bool invariant_only = false;
  std::vector<std::string> excluded;

  // "auto", "portable", "invariant", or names to leave out: "-hopper,-streaming".
  static StatusOr<KernelPolicy> Parse(std::string_view text);
  bool Allows(const Variant& variant) const;
};

// A device's variants of each op, best first.
class KernelTable {
 public:
  // Tuned variants keep the order of their adding, ahead of the portable ones.
  void Add(Variant variant);

  std::span<const Variant> VariantsOf(std::string_view op) const;
  // The best allowed variant that supports `problem`, or null.
  const Variant* Select(const Problem& problem, const KernelPolicy& policy) const;
  // Refuses a policy that names a tuned variant which this table lacks.
  Status Check(const KernelPolicy& policy) const;

 private:
  std::map<std::string_view, std::vector<Variant>> variants_;
};

}  // namespace moe
