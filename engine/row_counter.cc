#include "engine/row_counter.h"

#include <array>

#include "graph/builder.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

// The ids of the values. Of the inputs, all but kNewTokens and kLengths give only their sizes.
enum : ValueId {
  kRows,
  kRoom,
  kOutputs,
  kPages,
  kNewTokens,
  kPageTable,
  kLengths,
  kCounts,
  kPositions,
  kTableStarts,
  kSequences,
  kTotals,
  kValueCount
};

static_assert(kSymbolCount * sizeof(int32_t) <= RowCounter::kCountsBytes);

}  // namespace

StatusOr<RowCounter> RowCounter::Create(const Target& target, const Sizes& largest, bool batches) {
  Graph graph;
  const auto add = [&](Role role, Symbol symbol, const Dims& dims = {1}) {
    graph.Add({.role = role, .type = {DType::kI32, dims, symbol}});
  };
  for (const Symbol symbol : {Symbol::kTokens, Symbol::kCapacity, Symbol::kOutputs, Symbol::kPages,
                              Symbol::kSequences, Symbol::kTableEntries, Symbol::kSequences}) {
    add(Role::kInput, symbol);
  }
  add(Role::kOutput, Symbol::kNone, {kSymbolCount});
  add(Role::kOutput, Symbol::kTokens);
  add(Role::kOutput, Symbol::kTokens);
  add(Role::kOutput, Symbol::kSequences, {1, 2});
  add(Role::kTemporary, Symbol::kNone, {2});
  if (batches) {
    MOE_ASSIGN_OR_RETURN(graph.nodes.emplace_back(),
                         MakeNode("locate_rows", {kRows, kNewTokens, kLengths, kPageTable},
                                  {kPositions, kTableStarts, kSequences, kTotals}));
  }
  MOE_ASSIGN_OR_RETURN(
      graph.nodes.emplace_back(),
      MakeNode("live_counts",
               {kRows, kRoom, kOutputs, kPages, kPageTable, batches ? kTotals : kAbsent},
               {kCounts}));
  RowCounter counter;
  MOE_ASSIGN_OR_RETURN(counter.plan_, target.Imagine(1, {}).MakePlan(graph, largest));
  return counter;
}

Status RowCounter::Count(int64_t tokens, Sizes bounds, std::byte* counts, Stream& stream,
                         const Batch* batch) const {
  bounds[Symbol::kTokens] = tokens;
  std::array<void*, kValueCount> addresses{};
  addresses[kCounts] = counts;
  if (batch != nullptr) {
    addresses[kNewTokens] = batch->new_tokens.data;
    addresses[kLengths] = batch->lengths.data;
    addresses[kPositions] = batch->positions;
    addresses[kTableStarts] = batch->table_starts;
    addresses[kSequences] = batch->sequences;
  }
  return Executor().Run(plan_, {addresses, batch != nullptr ? batch->arena : nullptr, bounds},
                        stream);
}

}  // namespace moe
