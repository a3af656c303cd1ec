#include "engine/direct_team_gemm.h"

#include <algorithm>

#include "engine/agreement.h"
#include "engine/lent_memory.h"
#include "graph/builder.h"
#include "graph/passes/team_products.h"
#include "graph/validate.h"
#include "ops/defs/team/products.h"

namespace moe {
namespace {

enum TeamGemmOperand : ValueId { kX, kWeight, kBias, kY };

Sizes WithRows(int64_t rows) {
  Sizes sizes;
  sizes[Symbol::kTokens] = rows;
  return sizes;
}

Status CheckSize(std::string_view name, int64_t size, int64_t most, int64_t sharers = 1) {
  MOE_REQUIRE(size >= 1 && size <= most, name, " is ", size, ", expected 1 to ", most);
  MOE_REQUIRE(size % sharers == 0, name, " is ", size, ", which does not divide among ", sharers,
              " ranks");
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<DirectTeamGemm>> DirectTeamGemm::Create(Target target,
                                                                 const TeamGemmConfig& config) {
  std::unique_ptr<DirectTeamGemm> gemm(new DirectTeamGemm(std::move(target)));
  Communicator* const ranks = gemm->target_.ranks.get();
  const Status planned = gemm->MakePlans(config);
  std::string hashes;
  for (const Plan& plan : gemm->plans_) hashes += Cat(plan.CollectiveHash(), " ");
  MOE_RETURN_IF_ERROR(Agree(
      ranks, "creating a team's GEMM", planned,
      {{"the op", Cat(NameOf(config.kind), config.biased ? " with a bias" : ""), /*shown=*/true},
       {"the weight", Cat(Dims{config.weight_rows, config.weight_columns}), /*shown=*/true},
       {"max_rows", Cat(config.max_rows), /*shown=*/true},
       {"the plans", hashes}}));
  MOE_RETURN_IF_ERROR(Agree(ranks, "allocating for a team's GEMM", gemm->AllocateArena()));
  return gemm;
}

Status DirectTeamGemm::MakeGraph(const TeamGemmConfig& config) {
  const int ranks = target_.planning.ranks;
  const int owners = config.kind == TeamProductKind::kReduceScatter ? ranks : 1;
  const int givers = config.kind == TeamProductKind::kGatherInput ? ranks : 1;
  MOE_RETURN_IF_ERROR(CheckSize("weight_rows", config.weight_rows, kMaxExtent, owners));
  MOE_RETURN_IF_ERROR(CheckSize("weight_columns", config.weight_columns, kMaxExtent, givers));
  MOE_RETURN_IF_ERROR(CheckSize("max_rows", config.max_rows, kMaxTokens));

  const DType dtype = graph_.activation = target_.dtype;
  graph_.Add({"x", Role::kInput, {dtype, {1, config.weight_columns / givers}, Symbol::kTokens}});
  graph_.Add({"weight", Role::kInput, {dtype, {config.weight_rows, config.weight_columns}}});
  graph_.Add({"bias", Role::kInput, {DType::kF32, {config.weight_rows / owners}}});
  graph_.Add({"y", Role::kOutput});
  biased_ = config.biased;
  const ValueIds operands = {kX, kWeight, biased_ ? kBias : kAbsent};
  if (ranks == 1) {
    MOE_ASSIGN_OR_RETURN(graph_.nodes.emplace_back(), MakeNode("linear", operands, {kY}));
  } else {
    MOE_RETURN_IF_ERROR(AppendUnfusedProduct(graph_, config.kind, operands, kY, {}, {ranks}));
  }
  return InferTypes(graph_);
}

Status DirectTeamGemm::MakePlans(const TeamGemmConfig& config) {
  MOE_RETURN_IF_ERROR(MakeGraph(config));
  // There is nothing to run beside the transfer, and the team is all ranks.
  target_.planning.overlap = {.enabled = false};
  target_.planning.tensor_ranks = 1;
  for (const int64_t rows : BucketSizes(config.max_rows)) {
    MOE_ASSIGN_OR_RETURN(Plan plan, target_.MakePlan(graph_, WithRows(rows)));
    for (Step& step : plan.steps) step.spare_multiprocessors = config.spare_multiprocessors;
    MOE_RETURN_IF_ERROR(executor_.Reserve(*target_.device, plan));
    plans_.push_back(std::move(plan));
  }
  return OkStatus();
}

Status DirectTeamGemm::AllocateArena() {
  const int64_t bytes = std::ranges::max_element(plans_, {}, &Plan::arena_bytes)->arena_bytes;
  MOE_ASSIGN_OR_RETURN(arena_, target_.planning.link.peer_memory
                                   ? target_.ranks->AllocateShared(bytes)
                                   : target_.Allocate(bytes, "a team's GEMM"));
  return OkStatus();
}

DirectTeamGemm::Tensors DirectTeamGemm::Operands(int64_t rows) const {
  Tensors tensors;
  for (const ValueId id : {kX, kWeight, kBias, kY}) {
    const TensorType& type = graph_.values[id].type;
    if (id != kBias || biased_) tensors[id] = {nullptr, type.dtype, type.Resolve(WithRows(rows))};
  }
  return tensors;
}

StatusOr<const Plan*> DirectTeamGemm::PlanFor(int64_t rows) const {
  for (const Plan& plan : plans_) {
    if (rows >= 0 && rows <= plan.bucket[Symbol::kTokens]) return &plan;
  }
  return InvalidArgument("there are ", rows, " rows, expected 0 to max_rows, which is ",
                         plans_.back().bucket[Symbol::kTokens]);
}

StatusOr<bool> DirectTeamGemm::IsFused(int64_t rows) const {
  MOE_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(rows));
  return std::ranges::any_of(plan->steps, [](const Step& step) {
    return step.works() && TeamProductOf(*step.op).has_value();
  });
}

Status DirectTeamGemm::Check(const Tensors& tensors) const {
  const Tensors expected = Operands(tensors[kX].dims[0]);
  const bool on_host = target_.device->info().shares_host_memory;
  for (const ValueId id : {kX, kWeight, kBias, kY}) {
    const Tensor &got = tensors[id], &want = expected[id];
    MOE_REQUIRE(got.present() == want.present(), kNames[id],
                got.present() ? " is given, but the GEMM was made without one" : " is missing");
    if (!got.present()) continue;
    MOE_REQUIRE(got.dtype == want.dtype && got.dims == want.dims, kNames[id], " is ", got.dtype,
                got.dims, ", expected ", want.dtype, want.dims);
    const int64_t unit = on_host ? SizeOf(got.dtype) : kVectorBytes;
    const auto address = reinterpret_cast<uintptr_t>(got.data);
    MOE_REQUIRE(got.bytes() == 0 || (address != 0 && address % unit == 0), kNames[id],
                " needs data that is aligned to ", unit, " bytes");
    MOE_REQUIRE(id == kY || !Intersect(BytesOf(got), BytesOf(tensors[kY])), "y overlaps ",
                kNames[id]);
  }
  return OkStatus();
}

Status DirectTeamGemm::Run(const Tensors& tensors, Stream& stream) {
  const int64_t rows = tensors[kX].dims[0];
  MOE_ASSIGN_OR_RETURN(const Plan* plan, PlanFor(rows));
  MOE_RETURN_IF_ERROR(Check(tensors));
  if (rows == 0) return OkStatus();
  std::array<void*, kNames.size()> addresses{};
  std::ranges::transform(tensors, addresses.begin(), &Tensor::data);
  Status status =
      executor_.Run(*plan, {addresses, arena_.get(), plan->Bounds(WithRows(rows))}, stream);
  if (target_.device->info().shares_host_memory) status.Update(Await(stream));
  return status;
}

}  // namespace moe
