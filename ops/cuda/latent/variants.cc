#include "ops/cuda/latent/variants.h"

#include "ops/cuda/latent/launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/defs/latent/ops.h"

namespace moe::cuda {
namespace {

LatentShape ProductShapeOf(const Problem& problem) {
  const bool absorbs = problem.op->name == "absorb_queries";
  return LatentShapeOf(problem.attributes, problem.inputs[1].dims[0],
                       absorbs ? problem.inputs[0].dims[1] : 0);
}

bool FitsMmaHeadProducts(const Problem& problem) {
  const LatentShape shape = ProductShapeOf(problem);
  return shape.key_size % 8 == 0 && shape.value_size % 8 == 0 && shape.shared_size % 8 == 0;
}

bool FitsLatentFlash(const Problem& problem) {
  return problem.attributes.Int("rank") == kFlashLatentRank &&
         problem.inputs[4].dims[2] == kFlashLatentColumns &&
         problem.inputs[0].dims.Count() / kFlashLatentColumns <= INT32_MAX / 2;
}

// A block fills a multiprocessor, so the keys are split until each has one.
template <typename Launcher>
auto SplittingKeys(Launcher launcher, int queries, const Chip& chip) {
  return [=](const Problem& problem) {
    const Dims& q = problem.inputs[0].dims;
    const int64_t tiles = MostLatentTiles(q, problem.inputs[5].dims[0], queries);
    const int splits = std::clamp<int64_t>(chip.multiprocessors / std::max<int64_t>(tiles, 1), 1,
                                           kMaxLatentSplits);
    const int64_t parts = splits > 1 ? q.Count() / kFlashLatentColumns * splits : 0;
    return WithWorkspace(parts * (kFlashLatentRank + 1) * int64_t{sizeof(float)},
                         Calling(launcher, Float(problem, "scale"), splits));
  };
}

void AddLatentAttention(KernelTable& table, const Chip& chip) {
  constexpr std::string_view kOp = "paged_latent_attention";
  const Adder add(table, Invariance::kNone, VectorRows());
  add.Needing(OnHopper(VectorRows()))(
      kOp, "hopper", FitsLatentFlash,
      SplittingKeys(HopperLatentAttention, kHopperLatentQueries, chip));
  add(kOp, "mma", FitsLatentFlash, SplittingKeys(MmaLatentAttention, kMmaLatentQueries, chip));
  const Adder add_for_invariance(table, Invariance::kSolePurpose, VectorRows());
  add_for_invariance(kOp, "unsplit", FitsLatentFlash, [](const Problem& problem) {
    return Calling(MmaLatentAttention, Float(problem, "scale"), 1);
  });
  add(kOp, [](const Problem& problem) {
    return Calling(PortableLatentAttention, Float(problem, "scale"),
                   static_cast<int>(problem.attributes.Int("rank")));
  });
}

}  // namespace

void AddLatentVariants(KernelTable& table, const Chip& chip) {
  AddLatentAttention(table, chip);
  const Adder add(table, Invariance::kClaimed, VectorRows());
  for (const char* op : {"absorb_queries", "expand_values"}) {
    add(op, "mma", FitsMmaHeadProducts,
        [](const Problem& problem) { return Calling(MmaHeadProducts, ProductShapeOf(problem)); });
    add(op, [](const Problem& problem) {
      return Calling(PortableHeadProducts, ProductShapeOf(problem));
    });
  }
  add("latent_cache_write", Taking(LatentCacheWrite));
  add("latent_heads", [](const Problem& problem) {
    return Calling(LatentHeads, LatentShapeOf(problem.attributes, problem.inputs[0].dims[1],
                                              problem.outputs[0].dims[1]));
  });
  add("latent_heads_grad", [](const Problem& problem) {
    return Calling(LatentHeadsGrad, LatentShapeOf(problem.attributes, problem.outputs[0].dims[1],
                                                  problem.inputs[0].dims[1]));
  });
}

}  // namespace moe::cuda
