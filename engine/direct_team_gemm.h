#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engine/target.h"
#include "ops/defs/team/kind.h"
#include "scheduler/executor.h"

namespace moe {

struct TeamGemmConfig {
  TeamProductKind kind = TeamProductKind::kAllReduce;
  // Of one rank's weight.
  int64_t weight_rows = 0;
  int64_t weight_columns = 0;
  int64_t max_rows = 0;
  bool biased = false;
  // That the unfused product leaves to other ranks on its GPU, as the fused kernel always does.
  int spare_multiprocessors = 0;
};

// One of the collectives of ops/defs/team/products.h among all ranks of a target, on the caller's
// tensors and stream. It owns its arena, which peers may have to reach, so calls must not overlap.
class DirectTeamGemm {
 public:
  static constexpr std::array<std::string_view, 4> kNames = {"x", "weight", "bias", "y"};
  using Tensors = std::array<Tensor, kNames.size()>;

  // Collective.
  static StatusOr<std::unique_ptr<DirectTeamGemm>> Create(Target target,
                                                          const TeamGemmConfig& config);

  const Target& target() const { return target_; }
  // The types and shapes of a call on `rows`, without data.
  Tensors Operands(int64_t rows) const;
  // Whether such a call is one kernel.
  StatusOr<bool> IsFused(int64_t rows) const;

  // Collective, with the same rows on all ranks. The CPU finishes it, and a GPU only queues it.
  Status Run(const Tensors& tensors, Stream& stream);
  Status Await(Stream& stream) { return executor_.Await(stream); }

 private:
  explicit DirectTeamGemm(Target target)
      : target_(std::move(target)), executor_(target_.ranks.get()) {}

  Status MakeGraph(const TeamGemmConfig& config);
  Status MakePlans(const TeamGemmConfig& config);
  Status AllocateArena();
  StatusOr<const Plan*> PlanFor(int64_t rows) const;
  Status Check(const Tensors& tensors) const;

  Target target_;
  Graph graph_;  // Its first values are those of kNames.
  bool biased_ = false;
  std::vector<Plan> plans_;
  Buffer arena_;
  Executor executor_;
};

}  // namespace moe
