#include "engine/tools/team_bench.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/agreement.h"
#include "engine/direct_team_gemm.h"
#include "engine/kernels/kernel_source.h"
#include "engine/tools/json.h"
#include "engine/tools/lockstep.h"
#include "engine/tools/workbench.h"
#include "graph/validate.h"
#include "ops/base/arithmetic.h"
#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/defs/team/products.h"

namespace moe::tools {
namespace {

// kBare is the product without its collective or its bias, on any multiprocessors that it finds.
enum TeamForm { kPlanned, kFused, kUnfused, kBare, kTeamForms };
constexpr std::array kTimedForms = {kFused, kUnfused, kBare};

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
  // Returns why no fused kernel can run on these ranks, or nothing.
  StatusOr<std::string> Open(const TargetOptions& options) {
    MOE_RETURN_IF_ERROR(OpenFor(kPlanned, options));
    heap_ = options.ranks->heap();
    if (heap_ == nullptr) {
      return Unsupported("a fused product needs GPUs with peer memory, which the transport ",
                         options.ranks->transport(), " lacks");
    }
    if (heap_->size() > kMaxProductTeam)
      return Cat("they take at most ", kMaxProductTeam, " ranks");
    const Selector& kernels = targets_[kPlanned].kernels->selector();
    for (const std::string_view op : kTeamProducts) {
      MOE_ASSIGN_OR_RETURN(const Verdict verdict, kernels.Admit(*kernels.table().Find(op, "hopper"),
                                                                {DType::kBF16, DType::kBF16}));
      if (!verdict.passed()) return Cat(op, ": ", verdict.reason);
    }
    MOE_RETURN_IF_ERROR(OpenFor(kFused, options));
    MOE_RETURN_IF_ERROR(OpenFor(kUnfused, options));
    return "";
  }

  Json Seating() const {
    return {{"device_name", targets_[kPlanned].device->info().name},
            {"ranks_per_gpu", heap_->ranks_per_gpu()},
            {"one_process", heap_->one_process()},
            {"multiprocessors", heap_->multiprocessors()}};
  }

  StatusOr<Json> Time(TeamGemmConfig config) const {
    Gemms gemms;
    MOE_ASSIGN_OR_RETURN(gemms[kBare],
                         DirectTeamGemm::Create(targets_[kUnfused].Imagine(1, {}), config));
    config.biased = true;
    config.spare_multiprocessors = heap_->multiprocessors() * (heap_->ranks_per_gpu() - 1);
    for (const TeamForm form : {kPlanned, kFused, kUnfused}) {
      MOE_ASSIGN_OR_RETURN(gemms[form], DirectTeamGemm::Create(targets_[form], config));
    }
    const Dims weight = {config.weight_rows, config.weight_columns};
    MOE_REQUIRE(*gemms[kFused]->IsFused(config.max_rows), "the fused ", NameOf(config.kind),
                " does not take ", config.max_rows, " rows on the weight ", targets_[kFused].dtype,
                weight);
    MOE_ASSIGN_OR_RETURN(const auto seconds, Race(gemms, config.max_rows));
    return Json{{"op", NameOf(config.kind)},
                {"rows", config.max_rows},
                {"weight", {weight[0], weight[1]}},
                {"fused_us", seconds[kFused] * 1e6},
                {"unfused_us", seconds[kUnfused] * 1e6},
                {"product_us", seconds[kBare] * 1e6},
                {"planned", *gemms[kPlanned]->IsFused(config.max_rows) ? "fused" : "unfused"}};
  }

 private:
  using Gemms = std::array<std::unique_ptr<DirectTeamGemm>, kTeamForms>;

  Status OpenFor(TeamForm form, TargetOptions options) {
    options.kernels = KernelsOf(form, options.kernels);
    MOE_ASSIGN_OR_RETURN(targets_.emplace_back(), Target::Open(options));
    return OkStatus();
  }

  static Status Fill(Workbench& bench, DirectTeamGemm::Tensors& tensors) {
    auto& [x, weight, bias, y] = tensors;
    MOE_ASSIGN_OR_RETURN(x, bench.Normal(x.dims));
    MOE_ASSIGN_OR_RETURN(weight, bench.Normal(weight.dims, 1 / std::sqrt(weight.dims[1])));
    MOE_ASSIGN_OR_RETURN(y, bench.Empty(y.dims));
    if (!bias.present()) return OkStatus();
    MOE_ASSIGN_OR_RETURN(const auto zeros, bench.Allocate(bias.bytes()));
    bias.data = zeros.data();
    MOE_RETURN_IF_ERROR(bench.stream().Fill(bias.data, 0, bias.bytes()));
    return bench.stream().Synchronize();
  }

  // The forms take turns, since a card's clock follows the heat of what it has just run.
  StatusOr<std::array<double, kTeamForms>> Race(const Gemms& gemms, int64_t rows) const {
    constexpr int kTurns = 3;
    const Target& target = targets_[kFused];
    MOE_ASSIGN_OR_RETURN(const auto bench, Workbench::Create(target, target.planning.rank));
    DirectTeamGemm::Tensors shared = gemms[kFused]->Operands(rows);
    DirectTeamGemm::Tensors bare = gemms[kBare]->Operands(rows);
    Status filled = Fill(*bench, shared);
    filled.Update(Fill(*bench, bare));
    MOE_RETURN_IF_ERROR(Agree(target.ranks.get(), "starting a benchmark", filled));

    Stream& stream = bench->stream();
    std::array<std::array<double, kTurns>, kTeamForms> times{};
    for (int turn = 0; turn < kTurns; ++turn) {
      for (const TeamForm form : kTimedForms) {
        const DirectTeamGemm::Tensors& tensors = form == kBare ? bare : shared;
        MOE_ASSIGN_OR_RETURN(times[form][turn],
                             TimeInLockstep(*target.device, *target.ranks, stream,
                                            [&] { return gemms[form]->Run(tensors, stream); }));
        MOE_RETURN_IF_ERROR(gemms[form]->Await(stream));
      }
    }
    std::array<double, kTeamForms> medians{};
    for (const TeamForm form : kTimedForms) {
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
  MOE_REQUIRE(std::min(hidden, width) >= 1 && std::max(hidden, width) <= kMaxExtent, "hidden is ",
              hidden, " and width is ", width, ", expected 1 to ", kMaxExtent);
  const int64_t vector_of_each = int64_t{8} * ranks;
  hidden = RoundUp(hidden, vector_of_each);
  width = RoundUp(width, vector_of_each);
  TeamBench bench;
  MOE_ASSIGN_OR_RETURN(const std::string obstacle, bench.Open(options));
  Json report = bench.Seating();
  if (!obstacle.empty()) {
    report["not_timed"] = obstacle;
    return Dump(report);
  }
  Json& results = report["results"] = Json::array();
  for (const TeamProductKind kind : kTeamProductKinds) {
    TeamGemmConfig config{kind, width / ranks, hidden};
    if (IsReduction(kind)) std::swap(config.weight_rows, config.weight_columns);
    for (const int64_t count : rows) {
      config.max_rows = count;
      MOE_ASSIGN_OR_RETURN(results.emplace_back(), bench.Time(config));
    }
  }
  return Dump(report);
}

}  // namespace moe::tools
