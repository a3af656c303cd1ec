#include "engine/tools/team_bench.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/agreement.h"
#include "engine/direct_team_gemm.h"
#include "engine/tools/json.h"
#include "engine/tools/lockstep.h"
#include "engine/tools/workbench.h"
#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/defs/team/products.h"

namespace moe::tools {
namespace {

enum TeamForm { kPlanned, kFused, kUnfused, kTeamForms };

// The caller's kernels, and then a wish for each of the fused ones.
std::string KernelsOf(TeamForm form, std::string kernels) {
  if (form == kPlanned) return kernels;
  for (const std::string_view op : kTeamProducts)
    kernels += Cat(form == kFused ? "," : ",-", op, ":hopper");
  return kernels;
}

// One rank's part. All its calls are collective.
class TeamBench {
 public:
  Status Open(const TargetOptions& options) {
    for (const TeamForm form : {kPlanned, kFused, kUnfused}) {
      TargetOptions asked = options;
      asked.kernels = KernelsOf(form, options.kernels);
      MOE_ASSIGN_OR_RETURN(Target target, Target::Open(asked));
      heap_ = target.ranks->heap();
      if (heap_ == nullptr) {
        return Unsupported("a fused product needs GPUs with peer memory, which the transport ",
                           target.ranks->transport(), " lacks");
      }
      targets_.push_back(std::move(target));
    }
    return OkStatus();
  }

  Json Seating() const {
    return {{"device_name", targets_[kFused].device->info().name},
            {"ranks_per_gpu", heap_->ranks_per_gpu()},
            {"one_process", heap_->one_process()},
            {"multiprocessors", heap_->multiprocessors()}};
  }

  StatusOr<Json> Time(TeamGemmConfig config) const {
    if (heap_->ranks_per_gpu() > 1)
      config.spare_multiprocessors = heap_->multiprocessors() * (heap_->ranks_per_gpu() - 1);
    Gemms gemms;
    for (const TeamForm form : {kPlanned, kFused, kUnfused}) {
      MOE_ASSIGN_OR_RETURN(gemms[form], DirectTeamGemm::Create(targets_[form], config));
    }
    const Dims weight = {config.weight_rows, config.weight_columns};
    MOE_REQUIRE(*gemms[kFused]->IsFused(config.max_rows), "the fused ", NameOf(config.kind),
                " does not take the weight ", weight,
                ": it needs bf16, at most 8 ranks, and shares"
                " that are multiples of 8");
    MOE_ASSIGN_OR_RETURN(const auto seconds, Race(gemms, config.max_rows));
    return Json{{"op", NameOf(config.kind)},
                {"rows", config.max_rows},
                {"weight", {weight[0], weight[1]}},
                {"fused_us", seconds[kFused] * 1e6},
                {"unfused_us", seconds[kUnfused] * 1e6},
                {"planned", *gemms[kPlanned]->IsFused(config.max_rows) ? "fused" : "unfused"}};
  }

 private:
  using Gemms = std::array<std::unique_ptr<DirectTeamGemm>, kTeamForms>;

  static Status Fill(Workbench& bench, DirectTeamGemm::Tensors& tensors) {
    auto& [x, weight, bias, y] = tensors;
    MOE_ASSIGN_OR_RETURN(x, bench.Normal(x.dims));
    MOE_ASSIGN_OR_RETURN(weight, bench.Normal(weight.dims, 1 / std::sqrt(weight.dims[1])));
    MOE_ASSIGN_OR_RETURN(y, bench.Empty(y.dims));
    MOE_ASSIGN_OR_RETURN(const auto zeros, bench.Allocate(bias.bytes()));
    bias.data = zeros.data();
    MOE_RETURN_IF_ERROR(bench.stream().Fill(bias.data, 0, bias.bytes()));
    return bench.stream().Synchronize();
  }

  // The two forms take turns, since a card's clock follows the heat of what it has just run.
  StatusOr<std::array<double, kTeamForms>> Race(const Gemms& gemms, int64_t rows) const {
    constexpr int kTurns = 3;
    const Target& target = targets_[kFused];
    MOE_ASSIGN_OR_RETURN(const auto bench, Workbench::Create(target, target.planning.rank));
    DirectTeamGemm::Tensors tensors = gemms[kFused]->Operands(rows);
    MOE_RETURN_IF_ERROR(Agree(target.ranks.get(), "starting a benchmark", Fill(*bench, tensors)));

    Stream& stream = bench->stream();
    std::array<std::array<double, kTurns>, kTeamForms> times{};
    for (int turn = 0; turn < kTurns; ++turn) {
      for (const TeamForm form : {kFused, kUnfused}) {
        MOE_ASSIGN_OR_RETURN(times[form][turn],
                             TimeInLockstep(*target.device, *target.ranks, stream,
                                            [&] { return gemms[form]->Run(tensors, stream); }));
        MOE_RETURN_IF_ERROR(gemms[form]->Await(stream));
      }
    }
    std::array<double, kTeamForms> medians{};
    for (const TeamForm form : {kFused, kUnfused}) {
      std::ranges::sort(times[form]);
      medians[form] = times[form][kTurns / 2];
    }
    return medians;
  }

  std::vector<Target> targets_;  // By TeamForm.
  const cuda::SymmetricHeap* heap_ = nullptr;
};

}  // namespace

StatusOr<std::string> TimeTeamProductsAsJson(const TargetOptions& options, int64_t hidden,
                                             int64_t width, std::span<const int64_t> rows) {
  MOE_REQUIRE(options.ranks != nullptr && options.ranks->size() > 1,
              "a fused product needs at least 2 ranks");
  const int ranks = options.ranks->size();
  MOE_REQUIRE(hidden >= 1 && width >= 1 && hidden % ranks == 0 && width % ranks == 0, "hidden is ",
              hidden, " and width is ", width, ", expected positive multiples of the ", ranks,
              " ranks");
  TeamBench bench;
  MOE_RETURN_IF_ERROR(bench.Open(options));
  Json report = bench.Seating();
  Json& results = report["results"] = Json::array();
  for (const TeamProductKind kind : kTeamProductKinds) {
    TeamGemmConfig config{kind, width / ranks, hidden};
    if (IsReduction(kind)) std::swap(config.weight_rows, config.weight_columns);
    config.biased = true;
    for (const int64_t count : rows) {
      config.max_rows = count;
      MOE_ASSIGN_OR_RETURN(results.emplace_back(), bench.Time(config));
    }
  }
  return Dump(report);
}

}  // namespace moe::tools
