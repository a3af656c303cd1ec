#include "engine/einsum.h"

#include <functional>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/direct_einsum.h"

struct moe_einsum {
  moe::DirectEinsum einsum;
};

namespace moe::api {
namespace {

StatusOr<Dims> ToOperandDims(std::string_view name, const int64_t* shape, size_t rank) {
  MOE_REQUIRE(rank >= 1 && rank <= kMaxRank, name, "_rank is ", rank, ", expected 1 to ", kMaxRank);
  MOE_REQUIRE(shape != nullptr, name, "_shape is NULL");
  return Dims(std::span(shape, rank));
}

StatusOr<EinsumConfig> ToEinsumConfig(const moe_einsum_options* options) {
  MOE_READ_STRUCT("moe_einsum_options", options);
  MOE_REQUIRE(options->equation != nullptr, "the equation is NULL");
  MOE_RETURN_IF_ERROR(CheckFlags(options->flags, MOE_EINSUM_TRAINS));
  EinsumConfig config{.equation = options->equation, .trains = options->flags != 0};
  MOE_ASSIGN_OR_RETURN(config.a, ToOperandDims("a", options->a_shape, options->a_rank));
  MOE_ASSIGN_OR_RETURN(config.b, ToOperandDims("b", options->b_shape, options->b_rank));
  MOE_ASSIGN_OR_RETURN(config.fp8, ToFp8Recipe(options->fp8));
  if (options->amax_history == 0) return config;
  MOE_REQUIRE(config.fp8 == Fp8Recipe::kDelayed,
              "amax_history is set, but only the delayed recipe has one");
  config.amax_history = options->amax_history;
  return config;
}

// Calls queue(tensors, workspace, stream) on the call's stream. `given` is by role.
template <typename Queue>
Status QueueEinsum(const DirectEinsum& einsum, const moe_einsum_call& call,
                   const std::array<const DLTensor*, DirectEinsum::kRoles>& given,
                   const Queue& queue) {
  Device& device = *einsum.target().device;
  DirectEinsum::Tensors tensors;
  for (int role = 0; role < DirectEinsum::kRoles; ++role) {
    MOE_ASSIGN_OR_RETURN(tensors[role], OptionalFromDlpack(DirectEinsum::kNames[role], given[role],
                                                           ToDlpack(device.info())));
    // A scalar is one element, and not a tensor that is left out.
    if (given[role] != nullptr && !tensors[role].present()) tensors[role].dims = {1};
  }
  MOE_REQUIRE_ARRAY(call.workspace, call.workspace_bytes);
  const std::span workspace(static_cast<std::byte*>(call.workspace), call.workspace_bytes);
  const auto on_stream = [&](Stream& stream) { return queue(tensors, workspace, stream); };
  // A std::function holds a reference without allocating.
  return device.WithNativeStream(call.stream, std::cref(on_stream));
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_einsum_create(const moe_einsum_options* options, const moe_target* target,
                                     moe_einsum** einsum) {
  return Produce(einsum, [&]() -> StatusOr<moe_einsum*> {
    MOE_ASSIGN_OR_RETURN(const EinsumConfig config, ToEinsumConfig(options));
    MOE_ASSIGN_OR_RETURN(Target opened, OpenLoneTarget(target, "an einsum"));
    MOE_ASSIGN_OR_RETURN(DirectEinsum created, DirectEinsum::Create(std::move(opened), config));
    return new moe_einsum{std::move(created)};
  });
}

MOE_API void moe_einsum_free(moe_einsum* einsum) { delete einsum; }

MOE_API moe_error* moe_einsum_get_info(const moe_einsum* einsum, moe_einsum_info* info) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(einsum);
    const Dims &d = einsum->einsum.result_dims(), &history = einsum->einsum.history_dims();
    return FillStruct("moe_einsum_info", info,
                      {.d_shape = d.begin(),
                       .d_rank = static_cast<size_t>(d.rank()),
                       .amax_history_shape = history.begin(),
                       .amax_history_rank = static_cast<size_t>(history.rank())});
  });
}

MOE_API moe_error* moe_einsum_workspace_bytes(const moe_einsum* einsum, size_t* bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(einsum);
    MOE_REQUIRE_POINTER(bytes);
    *bytes = einsum->einsum.workspace_bytes();
    return OkStatus();
  });
}

MOE_API moe_error* moe_einsum_run(const moe_einsum* einsum, const moe_einsum_call* call) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(einsum);
    MOE_READ_STRUCT("moe_einsum_call", call);
    return QueueEinsum(einsum->einsum, *call,
                       {call->a, call->b, nullptr, call->amax_history, call->d},
                       std::bind_front(&DirectEinsum::Run, &einsum->einsum));
  });
}

MOE_API moe_error* moe_einsum_backward(const moe_einsum* einsum, const moe_einsum_call* call,
                                       const moe_einsum_gradients* gradients) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(einsum);
    MOE_READ_STRUCT("moe_einsum_call", call);
    MOE_READ_STRUCT("moe_einsum_gradients", gradients);
    return QueueEinsum(
        einsum->einsum, *call,
        {call->a, call->b, gradients->d, call->amax_history, nullptr, gradients->a, gradients->b},
        std::bind_front(&DirectEinsum::Backward, &einsum->einsum));
  });
}

MOE_API moe_error* moe_einsum_advance(const moe_einsum* einsum, const moe_einsum_call* call) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(einsum);
    MOE_READ_STRUCT("moe_einsum_call", call);
    const auto advance = [&](const DirectEinsum::Tensors& tensors, std::span<std::byte> workspace,
                             Stream& stream) {
      return einsum->einsum.Advance(tensors[DirectEinsum::kHistory], workspace, stream);
    };
    return QueueEinsum(einsum->einsum, *call, {nullptr, nullptr, nullptr, call->amax_history},
                       advance);
  });
}

}  // extern "C"
}  // namespace moe::api
