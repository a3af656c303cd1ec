#include "engine/tools/gemm_bench.h"

#include "engine/tools/json.h"
#include "engine/tools/workbench.h"
#include "ops/base/fp8.h"

namespace moe::tools {
namespace {

using enum matmul::Operands;

int64_t EvenSize(const GemmConfig::Size& size, int64_t groups) {
  return size.ragged() ? size.total / groups : size.constant;
}

class GemmBench {
 public:
  GemmBench(const DirectGemm& gemm, const GemmConfig& config) : gemm_(gemm), config_(config) {}

  StatusOr<double> Seconds() {
    const int64_t groups = config_.groups;
    const int64_t m = EvenSize(config_.m, groups), n = EvenSize(config_.n, groups);
    const int64_t k = EvenSize(config_.k, groups);
    MOE_RETURN_IF_ERROR(AddSizes(kM, m));
    MOE_RETURN_IF_ERROR(AddSizes(kN, n));
    MOE_RETURN_IF_ERROR(AddSizes(kK, k));
    for (const int role : {kAlpha, kBeta, kAScales, kBScales, kC}) {
      MOE_RETURN_IF_ERROR(AddRandom(role, role == kC ? 1.0 * groups * m * n : INFINITY));
    }
    MOE_RETURN_IF_ERROR(AddRandom(kA, 1.0 * groups * m * k));
    MOE_RETURN_IF_ERROR(AddRandom(kB, 1.0 * groups * k * n));
    MOE_RETURN_IF_ERROR(AddRandom(DirectGemm::kD, 1.0 * groups * m * n));
    Workbench& bench = *benches_.back();
    MOE_ASSIGN_OR_RETURN(const auto workspace, bench.Allocate(gemm_.workspace_bytes()));
    return bench.MedianSeconds([&] { return gemm_.Run(tensors_, workspace, bench.stream()); });
  }

 private:
  // A workbench draws tensors of its target's type.
  StatusOr<Workbench*> BenchOf(DType dtype) {
    Target target = gemm_.target();
    target.dtype = dtype;
    MOE_ASSIGN_OR_RETURN(auto bench, Workbench::Create(target, /*seed=*/benches_.size()));
    return benches_.emplace_back(std::move(bench)).get();
  }

  Status AddRandom(int role, double most_elements) {
    const Tensor largest = gemm_.Largest(role);
    if (!largest.present()) return OkStatus();
    MOE_ASSIGN_OR_RETURN(Workbench* const bench, BenchOf(largest.dtype));
    const auto count = static_cast<int64_t>(std::min<double>(largest.dims.Count(), most_elements));
    // Quantised codes fill their range, and a block's largest is some three deviations.
    const double deviation = IsFp8(largest.dtype) ? FormatOf(largest.dtype).largest / 3 : 1;
    MOE_ASSIGN_OR_RETURN(tensors_[role], bench->Normal({count}, deviation));
    return OkStatus();
  }

  Status AddSizes(int role, int64_t size) {
    const Tensor largest = gemm_.Largest(role);
    if (!largest.present()) return OkStatus();
    MOE_REQUIRE(size >= 1 && size * config_.groups <= INT32_MAX, "total_", DirectGemm::NameOf(role),
                " must be from the number of groups to ", INT32_MAX);
    std::vector<int32_t> values(largest.dims.Count());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = config_.offsets ? i * size : size;
    MOE_ASSIGN_OR_RETURN(Workbench* const bench, BenchOf(DType::kI32));
    MOE_ASSIGN_OR_RETURN(tensors_[role], bench->Empty(largest.dims));
    MOE_RETURN_IF_ERROR(bench->stream().Copy(tensors_[role].data, values.data(), largest.bytes()));
    return bench->stream().Synchronize();
  }

  const DirectGemm& gemm_;
  const GemmConfig& config_;
  std::vector<std::unique_ptr<Workbench>> benches_;
  DirectGemm::Tensors tensors_;
};

}  // namespace

StatusOr<std::string> TimeGemmAsJson(const Target& target, const GemmConfig& config) {
  MOE_ASSIGN_OR_RETURN(const DirectGemm gemm, DirectGemm::Create(target, config));
  MOE_ASSIGN_OR_RETURN(const double seconds, GemmBench(gemm, config).Seconds());
  const int64_t groups = config.groups;
  Json json = Header(target);
  json["variant"] = gemm.plan().steps.front().variant;
  json["us"] = 1e6 * seconds;
  json["flops"] = 2.0 * groups * EvenSize(config.m, groups) * EvenSize(config.n, groups) *
                  EvenSize(config.k, groups);
  return Dump(json);
}

}  // namespace moe::tools
