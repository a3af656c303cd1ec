#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/defs/op_def.h"
#include "ops/device/kernel.h"
#include "ops/select/needs.h"

namespace moe {

// Whether a row's result has the same bits whatever other rows the call has, and however many.
// A variant that claims so must not let the number of rows decide which problems it supports,
// unless what takes its place gives the same bits.
enum class Invariance {
  kNone,
  kClaimed,
  kSolePurpose,  // Claimed, and the variant is chosen only where that is asked for.
};

// One way to compute an op on a device. Its names have static storage.
struct Variant {
  std::string_view op;
  std::string_view name;
  // A portable variant takes every problem, is invariant, stands last, and is used without a probe.
  // Fusion is done only for tuned ones.
  bool portable = false;
  Invariance invariance = Invariance::kNone;
  Needs needs;
  // Asked only where the needs are met. Null takes every such problem.
  std::function<bool(const Problem&)> supports;
  std::function<StatusOr<Kernel>(const Problem&)> prepare;
  // The values of Problem::tile that are worth timing.
  std::vector<std::string_view> tiles;
  // A library cannot read a live count, so it computes every row up to the bound.
  bool writes_dead_rows = false;
  bool can_follow = false;  // It waits at Call::gate: see Problem::follows.

  // The table sets these three.
  int index = 0;       // Among all of its variants.
  std::string unmet;   // What the platform lacks of the needs.
  std::string vetoed;  // Why the platform has declared it unfit.

  bool Supports(const Problem& problem) const {
    return portable || (unmet.empty() && needs.Takes(problem) && (!supports || supports(problem)));
  }
  // Why it is not even probed, or nothing.
  const std::string& unfit() const { return unmet.empty() ? vetoed : unmet; }
  // "grouped_gemm:hopper"
  std::string FullName() const { return Cat(op, ":", name); }
};

// A device's variants of each op, best first. It lists those that the device cannot run too.
class KernelTable {
 public:
  explicit KernelTable(Platform platform = {}) : platform_(std::move(platform)) {}

  // Tuned variants keep the order of their adding, ahead of the portable one. Of two with one name,
  // or two portable ones, the first stays.
  void Add(Variant variant);
  // Adds the variants of `base` behind this table's own. Its device must outlive this one.
  void Inherit(const KernelTable& base);
  // Closes a tuned variant without a probe, for a fault that is known.
  Status DeclareUnfit(std::string_view op, std::string_view name, std::string reason);

  std::span<const Variant> VariantsOf(std::string_view op) const;
  // By op, and then best first.
  std::vector<const Variant*> All() const;
  const Variant* Find(std::string_view op, std::string_view name) const;
  // For a variant that is made of others, whose own probe covers them: the best one that is fit for
  // `problem`, or null. All else goes through a Selector.
  const Variant* Part(const Problem& problem) const;
  int size() const { return size_; }

 private:
  Platform platform_;
  std::map<std::string_view, std::vector<Variant>> variants_;
  int size_ = 0;
};

}  // namespace moe
