#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/row_counter.h"
#include "engine/target.h"
#include "scheduler/executor.h"

namespace moe {

// A graph run on the caller's tensors and stream: a plan for each bucket, and no memory of its own.
// Immutable, so any number of threads may call it at once, unless it is on several ranks.
class DirectCall {
 public:
  // The memory that a call borrows, on the device. Each may start anywhere.
  struct Memory {
    std::span<std::byte> workspace;  // With any contents.
    std::span<std::byte> saved;
  };

  // `operands` has static storage, and names the values that a call is given, the first with a row
  // for each token; if its shape is fixed, every call counts as one token. One that the graph lacks
  // must be left out of each call. The `saved` values lie end to end in Memory::saved.
  static StatusOr<DirectCall> Create(const Target& target, Graph graph,
                                     std::span<const std::string_view> operands,
                                     std::vector<ValueId> saved, int64_t max_tokens);

  StatusOr<const Plan*> PlanFor(int64_t tokens) const;
  // Enough for fewer tokens too, which may take another path.
  StatusOr<int64_t> WorkspaceBytes(int64_t tokens) const;
  StatusOr<int64_t> SavedBytes(int64_t tokens) const;

  // Checks and queues. It allocates nothing and waits for nothing, so it can be captured. On
  // several ranks none has more than `most_tokens`, which is by default this one's.
  Status Run(std::span<const Tensor* const> operands, const Memory& memory, Stream& stream,
             int64_t most_tokens = 0) const;
  // Under the ranks' deadline.
  Status Await(Stream& stream) const;
  // All ranks must have the same.
  std::string CollectiveHashes() const;

 private:
  // What a call on several ranks needs besides.
  struct Group {
    std::shared_ptr<Communicator> ranks;
    Executor executor;
    RowCounter counter;
    ValueId homes = kAbsent;
    Buffer homes_table;
    bool waits = false;  // The CPU finishes a call before it returns.
  };

  Status JoinGroup(const Target& target, Graph& graph, int64_t max_tokens);
  // What a run of `plan` needs in the workspace after its arena.
  int64_t SpareBytes(const Plan& plan) const;
  Status RunInGroup(const Plan& plan, std::span<void*> addresses, std::byte* arena, int64_t tokens,
                    int64_t most_tokens, Stream& stream) const;
  Status CheckOperands(std::span<const Tensor* const> operands, const Memory& memory,
                       const Sizes& sizes) const;

  std::vector<Value> values_;
  std::span<const std::string_view> names_;
  std::vector<ValueId> operands_;
  std::vector<ValueId> saved_;
  std::vector<Plan> plans_;
  int64_t alignment_ = 0;
  std::unique_ptr<Group> group_;
};

}  // namespace moe
