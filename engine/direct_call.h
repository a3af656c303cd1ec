#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/target.h"

namespace moe {

// A graph run on the caller's tensors and stream: a plan for each bucket, and no memory of its own.
// Immutable, so any number of threads may call it at once.
class DirectCall {
 public:
  // The memory that a call borrows, on the device. Each may start anywhere.
  struct Memory {
    std::span<std::byte> workspace;  // With any contents.
    std::span<std::byte> saved;
  };

  // `operands` names the values that a call is given, the first with a row for each token. The
  // `saved` values lie end to end in Memory::saved.
  static StatusOr<DirectCall> Create(const Target& target, const Graph& graph,
                                     std::initializer_list<std::string_view> operands,
                                     std::vector<ValueId> saved, int64_t max_tokens);

  StatusOr<const Plan*> PlanFor(int64_t tokens) const;
  // Enough for fewer tokens too, which may take another path.
  StatusOr<int64_t> WorkspaceBytes(int64_t tokens) const;
  StatusOr<int64_t> SavedBytes(int64_t tokens) const;

  // Checks and queues. It allocates nothing and waits for nothing, so it can be captured.
  Status Run(std::span<const Tensor* const> operands, const Memory& memory, Stream& stream) const;

 private:
  Status CheckOperands(std::span<const Tensor* const> operands, const Memory& memory,
                       const Sizes& sizes) const;

  std::vector<Value> values_;
  std::vector<ValueId> operands_;
  std::vector<ValueId> saved_;
  std::vector<Plan> plans_;
  int64_t alignment_ = 0;
};

}  // namespace moe
