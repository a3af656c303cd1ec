#include "engine/direct_einsum.h"

#include <algorithm>

#include "engine/einsum_graph.h"
#include "engine/lent_memory.h"

namespace moe {

StatusOr<DirectEinsum> DirectEinsum::Create(Target target, const EinsumConfig& config) {
  MOE_REQUIRE(config.amax_history >= 1 && config.amax_history <= EinsumConfig::kMaxHistory,
              "amax_history is ", config.amax_history, ", expected 1 to ",
              EinsumConfig::kMaxHistory);
  MOE_ASSIGN_OR_RETURN(
      const auto contraction,
      einsum::Contraction::Of(config.equation, {target.dtype, config.a}, {target.dtype, config.b}));
  DirectEinsum made;
  made.result_ = contraction.TypeOf(contraction.equation().d).dims;
  if (config.fp8 == Fp8Recipe::kDelayed) {
    const TensorType history = AmaxHistoryType(contraction, config.amax_history);
    made.history_ = history.dims;
    made.workspace_bytes_ = history.Bytes();
  }
  for (int index = 0; index < (config.trains ? 4 : 1); ++index) {
    const WantedGradients wanted{.a = index % 2 == 1, .b = index >= 2};
    MOE_ASSIGN_OR_RETURN(Graph graph,
                         config.fp8 == Fp8Recipe::kNone
                             ? EinsumGraph(contraction, target.dtype, wanted)
                             : ScaledEinsumGraph(contraction, target.dtype, wanted, config));
    MOE_ASSIGN_OR_RETURN(made.calls_.emplace_back(),
                         DirectCall::Create(target, std::move(graph), kNames, {}, 1));
    MOE_ASSIGN_OR_RETURN(const int64_t bytes, made.calls_.back().WorkspaceBytes(1));
    made.workspace_bytes_ = std::max(made.workspace_bytes_, bytes);
  }
  made.target_ = std::move(target);
  return made;
}

Status DirectEinsum::CheckMemory(const Tensor& history, std::span<std::byte> workspace) const {
  MOE_REQUIRE(history_.rank() > 0 || !history.present(),
              "amax_history is given, but only the delayed recipe has one");
  MOE_REQUIRE(history_.rank() == 0 || history.present(), "amax_history is missing");
  MOE_REQUIRE(std::ssize(workspace) >= workspace_bytes_, "the workspace has ", workspace.size(),
              " bytes, expected ", workspace_bytes_);
  return OkStatus();
}

Status DirectEinsum::Queue(const DirectCall& call, const Tensors& tensors,
                           std::span<std::byte> workspace, Stream& stream) const {
  MOE_RETURN_IF_ERROR(CheckMemory(tensors[kHistory], workspace));
  std::array<const Tensor*, kRoles> operands{};
  for (int role = 0; role < kRoles; ++role) operands[role] = &tensors[role];
  return call.Run(operands, {workspace}, stream);
}

Status DirectEinsum::Run(Tensors tensors, std::span<std::byte> workspace, Stream& stream) const {
  tensors[kGradD] = tensors[kGradA] = tensors[kGradB] = {};
  return Queue(calls_.front(), tensors, workspace, stream);
}

Status DirectEinsum::Backward(Tensors tensors, std::span<std::byte> workspace,
                              Stream& stream) const {
  MOE_REQUIRE(calls_.size() > 1, "the einsum was not made to train");
  const int index = (tensors[kGradA].present() ? 1 : 0) + (tensors[kGradB].present() ? 2 : 0);
  MOE_REQUIRE(index > 0, "neither grad.a nor grad.b is given");
  tensors[kD] = {};
  return Queue(calls_[index], tensors, workspace, stream);
}

Status DirectEinsum::Advance(const Tensor& history, std::span<std::byte> workspace,
                             Stream& stream) const {
  MOE_REQUIRE(history_.rank() > 0, "only the delayed recipe has a history to advance");
  MOE_RETURN_IF_ERROR(CheckMemory(history, workspace));
  MOE_REQUIRE(history.dtype == DType::kF32 && history.dims == history_, "amax_history is ",
              history.dtype, history.dims, ", expected ", DType::kF32, history_);
  MOE_REQUIRE(!Intersect(BytesOf(history), workspace), "the workspace overlaps amax_history");
  // By way of the workspace, since a copy may not overlap its source.
  const int64_t entry = history.bytes() / history_[0], kept = history.bytes() - entry;
  MOE_RETURN_IF_ERROR(stream.Copy(workspace.data(), history.data, kept));
  MOE_RETURN_IF_ERROR(stream.Copy(history.as<std::byte>() + entry, workspace.data(), kept));
  return stream.Fill(history.data, 0, entry);
}

}  // namespace moe
