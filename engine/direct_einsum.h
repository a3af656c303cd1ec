#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "engine/direct_call.h"
#include "graph/passes/fp8_recipe.h"

namespace moe {

// What an einsum is made for. engine/einsum.h has the meanings.
struct EinsumConfig {
  static constexpr int64_t kMaxHistory = 1024;

  std::string equation;
  Dims a, b;
  bool trains = false;
  Fp8Recipe fp8 = Fp8Recipe::kNone;
  int64_t amax_history = 16;
};

// An einsum on the caller's tensors and stream, with no memory of its own. Immutable, so any number
// of threads may call it at once. A call allocates nothing and waits for nothing.
class DirectEinsum {
 public:
  // What is written comes last.
  enum Role : int { kA, kB, kGradD, kHistory, kD, kGradA, kGradB, kRoles };
  static constexpr std::array<std::string_view, kRoles> kNames = {
      "a", "b", "grad.d", "amax_history", "d", "grad.a", "grad.b"};
  using Tensors = std::array<Tensor, kRoles>;

  static StatusOr<DirectEinsum> Create(Target target, const EinsumConfig& config);

  const Target& target() const { return target_; }
  const Plan& plan() const { return **calls_.front().PlanFor(1); }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  const Dims& result_dims() const { return result_; }
  // Of rank 0 unless the recipe is the delayed one.
  const Dims& history_dims() const { return history_; }

  // Each ignores the roles that only the others have.
  Status Run(Tensors tensors, std::span<std::byte> workspace, Stream& stream) const;
  // Writes those gradients that are given.
  Status Backward(Tensors tensors, std::span<std::byte> workspace, Stream& stream) const;
  // Makes the amaxes that calls have gathered the history's newest entry.
  Status Advance(const Tensor& history, std::span<std::byte> workspace, Stream& stream) const;

 private:
  Status CheckMemory(const Tensor& history, std::span<std::byte> workspace) const;
  Status Queue(const DirectCall& call, const Tensors& tensors, std::span<std::byte> workspace,
               Stream& stream) const;

  Target target_;
  Dims result_, history_;
  // For the product; and, if it trains, for the gradient of a, for that of b, and for both.
  std::vector<DirectCall> calls_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace moe
