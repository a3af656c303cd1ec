#include "engine/experimental/team.h"

#include <functional>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/direct_team_gemm.h"
#include "engine/tools/team_bench.h"

struct moe_experimental_team_gemm {
  std::unique_ptr<moe::DirectTeamGemm> gemm;
};

namespace moe::api {
namespace {

StatusOr<TeamGemmConfig> ToTeamGemmConfig(const moe_experimental_team_gemm_options* options) {
  MOE_READ_STRUCT("moe_experimental_team_gemm_options", options);
  MOE_REQUIRE(options->op >= 0 && options->op < std::ssize(kTeamProductKinds), "op is ",
              options->op, ", expected a moe_experimental_team_op");
  return TeamGemmConfig{kTeamProductKinds[options->op], options->weight_rows,
                        options->weight_columns, options->max_rows, options->biased != 0};
}

Status RunTeamGemm(DirectTeamGemm& gemm, const moe_experimental_team_gemm_call* call) {
  MOE_READ_STRUCT("moe_experimental_team_gemm_call", call);
  Device& device = *gemm.target().device;
  const DLDevice where = ToDlpack(device.info());
  DirectTeamGemm::Tensors tensors;
  for (int i = 0; const DLTensor* given : {call->x, call->weight, call->bias, call->y}) {
    MOE_ASSIGN_OR_RETURN(tensors[i], OptionalFromDlpack(DirectTeamGemm::kNames[i], given, where));
    ++i;
  }
  const auto run = [&](Stream& stream) { return gemm.Run(tensors, stream); };
  return device.WithNativeStream(call->stream, std::cref(run));
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_experimental_team_gemm_create(
    const moe_experimental_team_gemm_options* options, const moe_target* target,
    moe_experimental_team_gemm** gemm) {
  using Arguments = std::pair<TargetOptions, TeamGemmConfig>;
  const auto convert = [&]() -> StatusOr<Arguments> {
    MOE_ASSIGN_OR_RETURN(const TeamGemmConfig config, ToTeamGemmConfig(options));
    MOE_ASSIGN_OR_RETURN(TargetOptions where, ToTargetOptions(target));
    return Arguments(std::move(where), config);
  };
  const auto create = [](const Arguments& given) -> StatusOr<moe_experimental_team_gemm*> {
    MOE_ASSIGN_OR_RETURN(Target opened, Target::Open(given.first));
    MOE_ASSIGN_OR_RETURN(auto created, DirectTeamGemm::Create(std::move(opened), given.second));
    return new moe_experimental_team_gemm{std::move(created)};
  };
  return ProduceTogether(gemm, RanksOf(target), convert, create);
}

MOE_API moe_error* moe_experimental_team_gemm_is_fused(const moe_experimental_team_gemm* gemm,
                                                       int64_t rows, int32_t* fused) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    MOE_REQUIRE_POINTER(fused);
    MOE_ASSIGN_OR_RETURN(*fused, gemm->gemm->IsFused(rows));
    return OkStatus();
  });
}

MOE_API moe_error* moe_experimental_team_gemm_run(moe_experimental_team_gemm* gemm,
                                                  const moe_experimental_team_gemm_call* call) {
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    return RunTeamGemm(*gemm->gemm, call);
  });
  return AbortOn(error, gemm != nullptr ? gemm->gemm->target().ranks.get() : nullptr);
}

MOE_API moe_error* moe_experimental_team_gemm_wait(moe_experimental_team_gemm* gemm, void* stream) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(gemm);
    DirectTeamGemm& own = *gemm->gemm;
    return own.target().device->WithNativeStream(stream,
                                                 std::bind_front(&DirectTeamGemm::Await, &own));
  });
}

MOE_API void moe_experimental_team_gemm_free(moe_experimental_team_gemm* gemm) { delete gemm; }

MOE_API moe_error* moe_experimental_team_bench(const moe_experimental_team_bench_options* options,
                                               const moe_target* target, moe_buffer** json) {
  moe_error* error = Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_READ_STRUCT("moe_experimental_team_bench_options", options);
    MOE_REQUIRE_ARRAY(options->rows, options->row_count);
    MOE_ASSIGN_OR_RETURN(const TargetOptions where, ToTargetOptions(target));
    MOE_ASSIGN_OR_RETURN(std::string text,
                         tools::TimeTeamProductsAsJson(where, options->hidden, options->width,
                                                       {options->rows, options->row_count}));
    return new moe_buffer(std::move(text));
  });
  return AbortOn(error, RanksOf(target));
}

}  // extern "C"
}  // namespace moe::api
