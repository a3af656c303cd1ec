// UNSTABLE: the C++ wrapper of engine/experimental/team.h, which describes each call and option.
#pragma once

#include <cstdint>

#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/experimental/team.h"

namespace moe::inline v1::experimental {

enum class TeamOp {
  kGemmAllReduce = MOE_EXPERIMENTAL_GEMM_ALL_REDUCE,
  kGemmReduceScatter = MOE_EXPERIMENTAL_GEMM_REDUCE_SCATTER,
  kGemmAllGather = MOE_EXPERIMENTAL_GEMM_ALL_GATHER,
  kAllGatherGemm = MOE_EXPERIMENTAL_ALL_GATHER_GEMM,
};

struct TeamGemmOptions {
  TeamOp op = TeamOp::kGemmAllReduce;
  int64_t weight_rows = 0;
  int64_t weight_columns = 0;
  int64_t max_rows = 0;
  bool biased = false;
};

struct TeamGemmTensors {
  TensorView x = {};
  TensorView weight = {};
  TensorView bias = {};
  TensorView y = {};
};

class TeamGemm {
 public:
  // Collective.
  static Result<TeamGemm> Create(const TeamGemmOptions& options, const Target& target = {}) {
    const moe_experimental_team_gemm_options given = {
        sizeof given,        static_cast<int64_t>(options.op),
        options.weight_rows, options.weight_columns,
        options.max_rows,    options.biased ? 1 : 0};
    const moe_target where = internal::ToC(target);
    return internal::Receive<TeamGemm, moe_experimental_team_gemm*>(
        moe_experimental_team_gemm_create, &given, &where);
  }
  explicit TeamGemm(moe_experimental_team_gemm* handle) : handle_(handle) {}

  Result<bool> IsFused(int64_t rows) const {
    return internal::Receive<bool, int32_t>(moe_experimental_team_gemm_is_fused, handle_.get(),
                                            rows);
  }

  // Collective.
  Result<void> Run(const TeamGemmTensors& tensors, void* stream = nullptr) {
    using internal::OrNull;
    const DLTensor x = tensors.x.dlpack(), weight = tensors.weight.dlpack();
    const DLTensor bias = tensors.bias.dlpack(), y = tensors.y.dlpack();
    const moe_experimental_team_gemm_call call = {sizeof call,  OrNull(x), OrNull(weight),
                                                  OrNull(bias), OrNull(y), stream};
    return internal::Check(moe_experimental_team_gemm_run(handle_.get(), &call));
  }
  Result<void> Wait(void* stream = nullptr) {
    return internal::Check(moe_experimental_team_gemm_wait(handle_.get(), stream));
  }

 private:
  internal::Handle<moe_experimental_team_gemm, moe_experimental_team_gemm_free> handle_;
};

}  // namespace moe::inline v1::experimental
