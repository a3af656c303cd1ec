#include "engine/layer.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "graph/passes/precision.h"
#include "graph/validate.h"
#include "scheduler/executor.h"
#include "scheduler/planner.h"

namespace moe {
namespace {

// GPU kernels move 16 bytes at a time.
constexpr int64_t kVectorBytes = 16;

bool IsAligned(const void* data, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(data) % alignment == 0;
}

bool Intersect(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(a);
  const auto second = reinterpret_cast<uintptr_t>(b);
  return first < second + b_bytes && second < first + a_bytes;
}

}  // namespace

StatusOr<std::unique_ptr<Layer>> Layer::Create(Target target, int64_t hidden,
                                               const MoeConfig& config, int64_t max_tokens) {
  MOE_REQUIRE(max_tokens >= 1 && max_tokens <= kMaxTokens, "max_tokens is ", max_tokens,
              ", expected 1 to ", kMaxTokens);
  MOE_REQUIRE(config.width >= 1 && config.width <= kMaxExtent, "the experts' width is ",
              config.width, ", expected 1 to ", kMaxExtent);
  auto layer = std::make_unique<Layer>();
  Graph& graph = layer->graph_;
  MOE_ASSIGN_OR_RETURN(graph, BuildMoeLayer(hidden, config));
  MOE_RETURN_IF_ERROR(
      SetPrecision(graph, target.dtype, [&](const Value&) { return target.dtype; }));
  layer->operands_ = {graph.Find("x"), graph.Find("router"), graph.Find("w_in"),
                      graph.Find("w_out"), graph.Find("y")};
  // The caller's previous kernel may be the one that writes the weights, so they are no constants.
  for (const ValueId id : graph.WithRole(Role::kParameter)) graph.values[id].role = Role::kInput;

  for (const int64_t tokens : BucketSizes(max_tokens)) {
    Sizes bucket;
    bucket[Symbol::kTokens] = tokens;
    MOE_ASSIGN_OR_RETURN(layer->plans_.emplace_back(), target.MakePlan(graph, bucket));
  }
  layer->target_ = std::move(target);
  return layer;
}

StatusOr<const Plan*> Layer::PlanFor(int64_t tokens) const {
  const auto rows = [](const Plan& plan) { return plan.bucket[Symbol::kTokens]; };
  const auto found = std::ranges::lower_bound(plans_, tokens, {}, rows);
  MOE_REQUIRE(tokens >= 0 && found != plans_.end(), tokens, " tokens are outside the layer's 0 to ",
              rows(plans_.back()));
  return &*found;
}

StatusOr<int64_t> Layer::WorkspaceBytes(int64_t tokens) const {
  MOE_ASSIGN_OR_RETURN(const Plan* last, PlanFor(tokens));
  // Enough for fewer tokens too, which may take another path, and to align the start.
  return std::ranges::max_element(plans_.data(), last + 1, {}, &Plan::arena_bytes)->arena_bytes +
         kBufferAlignment;
}

Status Layer::Forward(const LayerTensors& tensors, std::span<std::byte> workspace,
                      Stream& stream) const {
  Sizes sizes;
  const int64_t tokens = sizes[Symbol::kTokens] = tensors.x.dims[0];
  MOE_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(tokens));

  const std::array given = {&tensors.x, &tensors.router, &tensors.w_in, &tensors.w_out, &tensors.y};
  const int64_t alignment =
      target_.device->info().shares_host_memory ? SizeOf(target_.dtype) : kVectorBytes;
  absl::InlinedVector<void*, 32> addresses(graph_.values.size());
  for (int i = 0; i < kOperands; ++i) {
    const Tensor& tensor = *given[i];
    const Value& value = graph_.values[operands_[i]];
    const Dims expected = value.type.Resolve(sizes);
    MOE_REQUIRE(tensor.dtype == value.type.dtype && tensor.dims == expected, value.name, " is ",
                tensor.dtype, tensor.dims, ", expected ", value.type.dtype, expected);
    if (tensor.bytes() == 0) continue;
    MOE_REQUIRE(tensor.data != nullptr && IsAligned(tensor.data, alignment), value.name,
                " needs data that is aligned to ", alignment, " bytes");
    MOE_REQUIRE(&tensor == &tensors.y ||
                    !Intersect(tensor.data, tensor.bytes(), tensors.y.data, tensors.y.bytes()),
                "y overlaps ", value.name);
    MOE_REQUIRE(!Intersect(tensor.data, tensor.bytes(), workspace.data(), std::ssize(workspace)),
                "the workspace overlaps ", value.name);
    addresses[operands_[i]] = tensor.data;
  }
  if (tokens == 0) return OkStatus();

  void* arena = workspace.data();
  size_t room = workspace.size();
  MOE_REQUIRE(
      arena != nullptr && std::align(kBufferAlignment, plan->arena_bytes, arena, room) != nullptr,
      "the workspace has ", workspace.size(), " bytes, expected ", *WorkspaceBytes(tokens));
  return Executor().Run(*plan, {addresses, static_cast<std::byte*>(arena), sizes}, stream);
}

}  // namespace moe
