#include "engine/direct_call.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "engine/lent_memory.h"
#include "engine/shared_arena.h"
#include "graph/passes/placement.h"
#include "graph/passes/split.h"
#include "graph/validate.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

Sizes Tokens(int64_t tokens) {
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  return sizes;
}

}  // namespace

StatusOr<DirectCall> DirectCall::Create(const Target& target, Graph graph,
                                        std::span<const std::string_view> operands,
                                        std::vector<ValueId> saved, int64_t max_tokens) {
  MOE_REQUIRE(max_tokens >= 1 && max_tokens <= kMaxTokens, "max_tokens is ", max_tokens,
              ", expected 1 to ", kMaxTokens);
  DirectCall call;
  call.values_ = graph.values;
  call.names_ = operands;
  call.saved_ = std::move(saved);
  call.alignment_ = target.device->info().shares_host_memory ? 1 : kVectorBytes;
  for (const std::string_view name : operands) call.operands_.push_back(graph.Find(name));
  if (target.ranks) {
    max_tokens = SplittableSize(max_tokens);
    MOE_RETURN_IF_ERROR(call.JoinGroup(target, graph, max_tokens));
  }
  for (const int64_t tokens : BucketSizes(max_tokens)) {
    MOE_ASSIGN_OR_RETURN(call.plans_.emplace_back(),
                         ForLentArenas(target).MakePlan(graph, Tokens(tokens)));
    if (call.group_)
      MOE_RETURN_IF_ERROR(call.group_->executor.Reserve(*target.device, call.plans_.back()));
  }
  return call;
}

Status DirectCall::JoinGroup(const Target& target, Graph& graph, int64_t max_tokens) {
  group_.reset(new Group{.ranks = target.ranks,
                         .executor = Executor(target.ranks.get()),
                         .waits = target.device->info().shares_host_memory});
  MOE_ASSIGN_OR_RETURN(group_->counter, RowCounter::Create(target, Tokens(max_tokens)));
  const std::vector<ValueId> weights = ExpertWeights(graph);
  const int64_t experts = graph.values[weights.front()].type.dims[0];
  const PlanOptions& planning = target.planning;
  MOE_ASSIGN_OR_RETURN(const Placement placement,
                       Placement::Make(experts, planning.ranks, planning.expert_ranks));
  group_->homes = HomesParameter(graph, experts);
  values_ = graph.values;
  for (const ValueId id : weights)
    values_[id].type.dims[0] = std::ssize(placement.ExpertsOf(planning.rank));

  const int64_t bytes = values_[group_->homes].type.Bytes();
  MOE_ASSIGN_OR_RETURN(group_->homes_table, target.Allocate(bytes, "the experts' ranks"));
  MOE_ASSIGN_OR_RETURN(const auto stream, target.device->CreateStream(Priority::kNormal));
  MOE_RETURN_IF_ERROR(stream->Copy(group_->homes_table.get(), placement.homes.data(), bytes));
  return stream->Synchronize();
}

std::string DirectCall::CollectiveHashes() const {
  std::string hashes;
  for (const Plan& plan : plans_) hashes += Cat(plan.CollectiveHash(), " ");
  return hashes;
}

int64_t DirectCall::SpareBytes(const Plan& plan) const {
  if (!group_) return 0;
  return RowCounter::kCountsBytes + values_[operands_.front()].type.Bytes(plan.bucket);
}

StatusOr<const Plan*> DirectCall::PlanFor(int64_t tokens) const {
  const auto rows = [](const Plan& plan) { return plan.bucket[Symbol::kTokens]; };
  const auto found = std::ranges::lower_bound(plans_, tokens, {}, rows);
  MOE_REQUIRE(tokens >= 0 && found != plans_.end(), tokens, " tokens are outside the layer's 0 to ",
              rows(plans_.back()));
  return &*found;
}

StatusOr<int64_t> DirectCall::WorkspaceBytes(int64_t tokens) const {
  MOE_ASSIGN_OR_RETURN(const Plan* last, PlanFor(tokens));
  return std::ranges::max_element(plans_.data(), last + 1, {}, &Plan::arena_bytes)->arena_bytes +
         SpareBytes(*last) + kBufferAlignment;
}

StatusOr<int64_t> DirectCall::SavedBytes(int64_t tokens) const {
  MOE_RETURN_IF_ERROR(PlanFor(tokens).status());
  int64_t bytes = kBufferAlignment;
  for (const ValueId id : saved_)
    bytes += RoundUp(values_[id].type.Bytes(Tokens(tokens)), kBufferAlignment);
  return bytes;
}

Status DirectCall::CheckOperands(std::span<const Tensor* const> operands, const Memory& memory,
                                 const Sizes& sizes) const {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = *operands[i];
    MOE_REQUIRE(tensor.present() == (operands_[i] != kAbsent), names_[i],
                tensor.present() ? " is given, but the layer was made for the other way of routing"
                                 : " is missing");
    if (!tensor.present()) continue;
    const Value& value = values_[operands_[i]];
    const Dims expected = value.type.Resolve(sizes);
    MOE_REQUIRE(tensor.dtype == value.type.dtype && tensor.dims == expected, value.name, " is ",
                tensor.dtype, tensor.dims, ", expected ", value.type.dtype, expected);
    const int64_t alignment = std::max(alignment_, SizeOf(tensor.dtype));
    MOE_REQUIRE(tensor.bytes() == 0 || (tensor.data != nullptr &&
                                        reinterpret_cast<uintptr_t>(tensor.data) % alignment == 0),
                value.name, " needs data that is aligned to ", alignment, " bytes");
    MOE_REQUIRE(!Intersect(BytesOf(tensor), memory.workspace), "the workspace overlaps ",
                value.name);
    MOE_REQUIRE(!Intersect(BytesOf(tensor), memory.saved), "the saved memory overlaps ",
                value.name);
    // What is written is listed last.
    const bool written = value.role == Role::kOutput || value.role == Role::kState;
    for (size_t earlier = 0; earlier < i && written; ++earlier) {
      MOE_REQUIRE(!Intersect(BytesOf(tensor), BytesOf(*operands[earlier])), value.name,
                  " overlaps ", names_[earlier]);
    }
  }
  MOE_REQUIRE(!Intersect(memory.workspace, memory.saved),
              "the workspace overlaps the saved memory");
  return OkStatus();
}

Status DirectCall::Run(std::span<const Tensor* const> operands, const Memory& memory,
                       Stream& stream, int64_t most_tokens) const {
  const bool fixed = values_[operands_.front()].type.symbol == Symbol::kNone;
  const int64_t tokens = fixed ? 1 : operands.front()->dims[0];
  const Sizes sizes = Tokens(tokens);
  MOE_REQUIRE(most_tokens == 0 || most_tokens >= tokens, "most_tokens is ", most_tokens,
              ", but x has ", tokens);
  if (most_tokens == 0 || !group_) most_tokens = tokens;
  MOE_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(most_tokens));
  MOE_RETURN_IF_ERROR(CheckOperands(operands, memory, sizes));
  absl::InlinedVector<void*, 64> addresses(values_.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands_[i] == kAbsent) continue;
    addresses[operands_[i]] = operands[i]->data;
    // A sum over no tokens.
    if (tokens == 0 && values_[operands_[i]].role == Role::kOutput && operands[i]->bytes() > 0) {
      MOE_RETURN_IF_ERROR(stream.Fill(operands[i]->data, 0, operands[i]->bytes()));
    }
  }
  if (most_tokens == 0) return OkStatus();

  std::byte* const arena = AlignedStart(memory.workspace, plan->arena_bytes + SpareBytes(*plan));
  MOE_REQUIRE(arena != nullptr, "the workspace has ", memory.workspace.size(), " bytes, expected ",
              *WorkspaceBytes(most_tokens));
  if (group_)
    return RunInGroup(*plan, {addresses.data(), addresses.size()}, arena, tokens, most_tokens,
                      stream);
  std::byte* saved = AlignedStart(memory.saved, *SavedBytes(tokens) - kBufferAlignment);
  MOE_REQUIRE(saved != nullptr || saved_.empty(), "the saved memory has ", memory.saved.size(),
              " bytes, expected ", *SavedBytes(tokens));
  for (const ValueId id : saved_) {
    addresses[id] = saved;
    saved += RoundUp(values_[id].type.Bytes(sizes), kBufferAlignment);
  }
  return Executor().Run(*plan, {addresses, arena, sizes}, stream);
}

Status DirectCall::RunInGroup(const Plan& plan, std::span<void*> addresses, std::byte* arena,
                              int64_t tokens, int64_t most_tokens, Stream& stream) const {
  Bindings bindings{addresses, arena, plan.Bounds(Tokens(most_tokens))};
  if (tokens < bindings.sizes[Symbol::kTokens]) {
    std::byte* const counts = arena + plan.arena_bytes;
    MOE_RETURN_IF_ERROR(group_->counter.Count(tokens, bindings.sizes, counts, stream));
    bindings.live_counts = reinterpret_cast<const int32_t*>(counts);
    // A dense product may read dead rows too, which the caller's tensor lacks.
    void*& x = addresses[operands_.front()];
    std::byte* const copy = counts + RowCounter::kCountsBytes;
    if (tokens > 0)
      MOE_RETURN_IF_ERROR(
          stream.Copy(copy, x, values_[operands_.front()].type.Bytes(Tokens(tokens))));
    x = copy;
  }
  addresses[group_->homes] = group_->homes_table.get();
  // What is empty, as the weights of a rank without experts are, still needs an address.
  std::ranges::replace(addresses, nullptr, static_cast<void*>(arena));
  Status status = group_->executor.Run(plan, bindings, stream);
  if (group_->waits) status.Update(Await(stream));
  return status;
}

Status DirectCall::Await(Stream& stream) const {
  return group_ ? group_->executor.Await(stream) : stream.Synchronize();
}

}  // namespace moe
