#include "engine/direct_call.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "graph/validate.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

// GPU kernels move 16 bytes at a time.
constexpr int64_t kVectorBytes = 16;

std::span<std::byte> BytesOf(const Tensor& tensor) {
  return {tensor.as<std::byte>(), static_cast<size_t>(tensor.bytes())};
}

bool Intersect(std::span<std::byte> a, std::span<std::byte> b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return !a.empty() && !b.empty() && first < second + b.size() && second < first + a.size();
}

// The first aligned run of `bytes` in `memory`, or null.
std::byte* AlignedStart(std::span<std::byte> memory, int64_t bytes) {
  void* start = memory.data();
  size_t room = memory.size();
  return static_cast<std::byte*>(std::align(kBufferAlignment, bytes, start, room));
}

Sizes Tokens(int64_t tokens) {
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  return sizes;
}

}  // namespace

StatusOr<DirectCall> DirectCall::Create(const Target& target, const Graph& graph,
                                        std::initializer_list<std::string_view> operands,
                                        std::vector<ValueId> saved, int64_t max_tokens) {
  MOE_REQUIRE(max_tokens >= 1 && max_tokens <= kMaxTokens, "max_tokens is ", max_tokens,
              ", expected 1 to ", kMaxTokens);
  DirectCall call;
  call.values_ = graph.values;
  call.saved_ = std::move(saved);
  call.alignment_ = target.device->info().shares_host_memory ? SizeOf(target.dtype) : kVectorBytes;
  for (const std::string_view name : operands) call.operands_.push_back(graph.Find(name));
  for (const int64_t tokens : BucketSizes(max_tokens)) {
    MOE_ASSIGN_OR_RETURN(call.plans_.emplace_back(), target.MakePlan(graph, Tokens(tokens)));
  }
  return call;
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
         kBufferAlignment;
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
    const Value& value = values_[operands_[i]];
    const Dims expected = value.type.Resolve(sizes);
    MOE_REQUIRE(tensor.dtype == value.type.dtype && tensor.dims == expected, value.name, " is ",
                tensor.dtype, tensor.dims, ", expected ", value.type.dtype, expected);
    MOE_REQUIRE(tensor.bytes() == 0 || (tensor.data != nullptr &&
                                        reinterpret_cast<uintptr_t>(tensor.data) % alignment_ == 0),
                value.name, " needs data that is aligned to ", alignment_, " bytes");
    MOE_REQUIRE(!Intersect(BytesOf(tensor), memory.workspace), "the workspace overlaps ",
                value.name);
    MOE_REQUIRE(!Intersect(BytesOf(tensor), memory.saved), "the saved memory overlaps ",
                value.name);
    // Results are listed last.
    for (size_t earlier = 0; earlier < i && value.role == Role::kOutput; ++earlier) {
      MOE_REQUIRE(!Intersect(BytesOf(tensor), BytesOf(*operands[earlier])), value.name,
                  " overlaps ", values_[operands_[earlier]].name);
    }
  }
  MOE_REQUIRE(!Intersect(memory.workspace, memory.saved),
              "the workspace overlaps the saved memory");
  return OkStatus();
}

Status DirectCall::Run(std::span<const Tensor* const> operands, const Memory& memory,
                       Stream& stream) const {
  const int64_t tokens = operands.front()->dims[0];
  const Sizes sizes = Tokens(tokens);
  MOE_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(tokens));
  MOE_RETURN_IF_ERROR(CheckOperands(operands, memory, sizes));
  absl::InlinedVector<void*, 64> addresses(values_.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    addresses[operands_[i]] = operands[i]->data;
    // A sum over no tokens.
    if (tokens == 0 && values_[operands_[i]].role == Role::kOutput && operands[i]->bytes() > 0) {
      MOE_RETURN_IF_ERROR(stream.Fill(operands[i]->data, 0, operands[i]->bytes()));
    }
  }
  if (tokens == 0) return OkStatus();

  std::byte* const arena = AlignedStart(memory.workspace, plan->arena_bytes);
  MOE_REQUIRE(arena != nullptr, "the workspace has ", memory.workspace.size(), " bytes, expected ",
              *WorkspaceBytes(tokens));
  std::byte* saved = AlignedStart(memory.saved, *SavedBytes(tokens) - kBufferAlignment);
  MOE_REQUIRE(saved != nullptr || saved_.empty(), "the saved memory has ", memory.saved.size(),
              " bytes, expected ", *SavedBytes(tokens));
  for (const ValueId id : saved_) {
    addresses[id] = saved;
    saved += RoundUp(values_[id].type.Bytes(sizes), kBufferAlignment);
  }
  return Executor().Run(*plan, {addresses, arena, sizes}, stream);
}

}  // namespace moe
