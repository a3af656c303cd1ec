#include "ops/cuda/team/variants.h"

#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/cuda/kernels/hopper/team/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/defs/collectives.h"
#include "ops/defs/team/products.h"

namespace moe::cuda {
namespace {

using enum TeamProductKind;

static_assert(kTeamFlagBytes <= SymmetricHeap::kProductFlagBytes);

Team TeamFor(const Problem& problem) {
  return problem.op->collective ? TeamOf(problem.attributes) : Team{};
}

bool Fits(const Problem& problem) {
  constexpr int64_t kMostCounted = int64_t{1} << 30;
  const Team team = TeamFor(problem);
  const Dims& x = problem.inputs[0].dims;
  const bool f32_fits =
      !problem.attributes.Bool("f32_output") || TeamProductOf(*problem.op) == kGatherResult;
  return f32_fits && team.size <= kMaxProductTeam && problem.inputs[1].dims[0] % 8 == 0 &&
         x[0] * team.size < kMostCounted && x.Count() / 8 < kMostCounted;
}

int64_t WorkspaceBytes(const Problem& problem) {
  const Dims& weight = problem.inputs[1].dims;
  return problem.inputs[0].dims[0] * weight[TeamProductOf(*problem.op) == kGatherInput ? 1 : 0] *
         SizeOf(problem.outputs[0].dtype);
}

Status LaunchInTeam(Stream& stream, const Call& call, const TeamProductOptions& options,
                    const Team& team) {
  SymmetricHeap* heap = call.communicator->heap();
  MOE_REQUIRE(heap != nullptr, "a product fused with its collective needs peer memory, which ",
              call.communicator->transport(), " lacks");
  const std::optional<tiles::Region> arena = heap->Find(call.workspace, team);
  MOE_REQUIRE(arena, "a product fused with its collective needs an arena in peer memory");
  MOE_ASSIGN_OR_RETURN(const tiles::DeviceContext context, heap->BareContext(team));
  const ProductTeam peers{context, heap->product_flags().RegionOf(team), *arena};

  Queue queue = CudaStream::QueueOf(stream);
  queue.spare = queue.chip.multiprocessors - heap->multiprocessors();
  const DeviceScope scope(queue.chip.ordinal);
  MOE_RETURN_IF_ERROR(call.communicator->LineUp(stream));
  MOE_RETURN_IF_ERROR(Check(HopperTeamProduct(queue, call, options, peers), "launching a kernel"));
  return call.communicator->LineUp(stream);
}

StatusOr<Kernel> Prepare(TeamProductKind kind, int ordinal, const Problem& problem) {
  const Pairing pairing = problem.tile.empty()       ? Pairing::kBySize
                          : problem.tile == "paired" ? Pairing::kPaired
                                                     : Pairing::kSingle;
  const TeamProductOptions options{kind, Float(problem, "scale"), pairing};
  const Team team = TeamFor(problem);
  if (team.size == 1)
    return WithWorkspace(WorkspaceBytes(problem),
                         Calling(HopperTeamProduct, options, ProductTeam{}));
  const DeviceScope scope(ordinal);
  MOE_RETURN_IF_ERROR(Check(PreloadTeamProducts(), "loading a kernel"));
  return Kernel{
      [=](Stream& stream, const Call& call) { return LaunchInTeam(stream, call, options, team); },
      WorkspaceBytes(problem)};
}

}  // namespace

void AddTeamProductVariants(KernelTable& table, const Chip& chip) {
  const Adder add(table, Invariance::kNone, OnHopper(VectorRowsAndResults()));
  for (const TeamProductKind kind : kTeamProductKinds) {
    add(NameOf(kind), "hopper", Fits, std::bind_front(Prepare, kind, chip.ordinal),
        {"single", "paired"});
    add(NameOf(kind), Taking(PortableLinear, "scale"));
  }
}

}  // namespace moe::cuda
