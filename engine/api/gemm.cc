#include "engine/gemm.h"

#include <functional>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/direct_gemm.h"
#include "engine/experimental/gemm.h"
#include "engine/tools/gemm_bench.h"

struct moe_gemm {
  moe::DirectGemm gemm;
};

namespace moe::api {
namespace {

StatusOr<DType> ToMatrixType(std::string_view name, DLDataType given, DType fallback) {
  if (given.code == 0 && given.bits == 0 && given.lanes == 0) return fallback;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kE4M3, DType::kE5M2}) {
    const DLDataType known = ToDlpack(dtype);
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return dtype;
  }
  return InvalidArgument(name, "_type has DLPack type code ", int{given.code}, " with ",
                         int{given.bits}, " bits and ", given.lanes,
                         " lanes, expected f32, f16, bf16, E4M3 or E5M2");
}

StatusOr<GemmConfig::Factor> ToGemmFactor(std::string_view name, DLDataType type, DType fallback,
                                          bool transposed, int64_t scaling) {
  MOE_REQUIRE(scaling >= MOE_UNSCALED && scaling <= MOE_SCALE_128X128, name, "_scaling is ",
              scaling, ", expected a moe_scaling");
  MOE_ASSIGN_OR_RETURN(const DType dtype, ToMatrixType(name, type, fallback));
  return GemmConfig::Factor{dtype, transposed, static_cast<GemmConfig::Scaling>(scaling)};
}

StatusOr<GemmConfig> ToGemmConfig(const moe_gemm_options* o, DType fallback) {
  MOE_READ_STRUCT("moe_gemm_options", o);
  MOE_RETURN_IF_ERROR(CheckFlags(o->flags, 2 * MOE_GEMM_TRAINS - 1));
  const auto has = [&](uint64_t flag) { return (o->flags & flag) != 0; };
  GemmConfig config{.groups = o->groups,
                    .m = {o->m, o->total_m, o->average_m},
                    .n = {o->n, o->total_n, o->average_n},
                    .k = {o->k, o->total_k, o->average_k},
                    .alpha = has(MOE_GEMM_ALPHA),
                    .adds_c = has(MOE_GEMM_ADDS_C),
                    .offsets = has(MOE_GEMM_OFFSETS),
                    .trains = has(MOE_GEMM_TRAINS)};
  MOE_ASSIGN_OR_RETURN(config.a,
                       ToGemmFactor("a", o->a_type, fallback, has(MOE_TRANSPOSE_A), o->a_scaling));
  MOE_ASSIGN_OR_RETURN(config.b,
                       ToGemmFactor("b", o->b_type, fallback, has(MOE_TRANSPOSE_B), o->b_scaling));
  MOE_ASSIGN_OR_RETURN(config.result, ToMatrixType("d", o->d_type, fallback));
  return config;
}

// `gradients` is null for the product itself.
Status QueueGemm(const DirectGemm& gemm, const moe_gemm_call& call,
                 const moe_gemm_gradients* gradients) {
  const bool forward = gradients == nullptr;
  const moe_gemm_gradients wanted = forward ? moe_gemm_gradients{} : *gradients;
  const std::array<const DLTensor*, DirectGemm::kRoles> given = {call.a,
                                                                 call.b,
                                                                 forward ? call.c : nullptr,
                                                                 call.alpha,
                                                                 call.beta,
                                                                 call.m,
                                                                 call.n,
                                                                 call.k,
                                                                 call.a_scales,
                                                                 call.b_scales,
                                                                 forward ? call.d : nullptr,
                                                                 wanted.d,
                                                                 wanted.a,
                                                                 wanted.b,
                                                                 wanted.c};
  Device& device = *gemm.target().device;
  DirectGemm::Tensors tensors;
  for (int role = 0; role < DirectGemm::kRoles; ++role) {
    MOE_ASSIGN_OR_RETURN(tensors[role], OptionalFromDlpack(DirectGemm::NameOf(role), given[role],
                                                           ToDlpack(device.info())));
    // A scalar is one element, and not a tensor that is left out.
    if (given[role] != nullptr && !tensors[role].present()) tensors[role].dims = {1};
  }
  MOE_REQUIRE_ARRAY(call.workspace, call.workspace_bytes);
  const std::span workspace(static_cast<std::byte*>(call.workspace), call.workspace_bytes);
  const auto queue = [&](Stream& stream) {
    return forward ? gemm.Run(tensors, workspace, stream)
                   : gemm.Backward(tensors, workspace, stream);
  };
  // A std::function holds a reference without allocating.
  return device.WithNativeStream(call.stream, std::cref(queue));
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_gemm_create(const moe_gemm_options* options, const moe_target* target,
                                   moe_gemm** gemm) {
  return Produce(gemm, [&]() -> StatusOr<moe_gemm*> {
    MOE_ASSIGN_OR_RETURN(Target opened, OpenLoneTarget(target, "a grouped product"));
    MOE_ASSIGN_OR_RETURN(const GemmConfig config, ToGemmConfig(options, opened.dtype));
    MOE_ASSIGN_OR_RETURN(DirectGemm created, DirectGemm::Create(std::move(opened), config));
    return new moe_gemm{std::move(created)};
  });
}

MOE_API void moe_gemm_free(moe_gemm* gemm) { delete gemm; }

MOE_API moe_error* moe_gemm_workspace_bytes(const moe_gemm* gemm, size_t* bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    MOE_REQUIRE_POINTER(bytes);
    *bytes = gemm->gemm.workspace_bytes();
    return OkStatus();
  });
}

MOE_API moe_error* moe_gemm_run(const moe_gemm* gemm, const moe_gemm_call* call) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    MOE_READ_STRUCT("moe_gemm_call", call);
    return QueueGemm(gemm->gemm, *call, nullptr);
  });
}

MOE_API moe_error* moe_gemm_backward(const moe_gemm* gemm, const moe_gemm_call* call,
                                     const moe_gemm_gradients* gradients) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    MOE_READ_STRUCT("moe_gemm_call", call);
    MOE_READ_STRUCT("moe_gemm_gradients", gradients);
    return QueueGemm(gemm->gemm, *call, gradients);
  });
}

MOE_API moe_error* moe_experimental_gemm_bench(const moe_gemm_options* options,
                                               const moe_target* target, moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "this tool"));
    MOE_ASSIGN_OR_RETURN(const GemmConfig config, ToGemmConfig(options, opened.dtype));
    MOE_ASSIGN_OR_RETURN(std::string text, tools::TimeGemmAsJson(opened, config));
    return new moe_buffer(std::move(text));
  });
}

}  // extern "C"
}  // namespace moe::api
