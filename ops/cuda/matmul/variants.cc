#include "ops/cuda/matmul/variants.h"

#include "ops/cuda/cublaslt.h"
#include "ops/cuda/matmul/grouped_lt.h"
#include "ops/cuda/preparing.h"

namespace moe::cuda {
namespace {

using enum matmul::Operands;

bool FitsMmaMatmul(const Problem& problem) {
  const DType a = problem.inputs[kA].dtype, b = problem.inputs[kB].dtype;
  const bool half = a == DType::kF16 || b == DType::kF16;
  if (!problem.inputs[kA].present() || a == DType::kF32 || b == DType::kF32 ||
      (half && (a == DType::kBF16 || b == DType::kBF16))) {
    return false;
  }
  // Other scales are applied as the codes load, and the values are then rounded to bf16.
  const matmul::Form form = matmul::FormOf(problem.attributes);
  return (FactorOf(form, {}, kA).SharesAlongDepth() && FactorOf(form, {}, kB).SharesAlongDepth()) ||
         (!half && problem.outputs[0].dtype == DType::kBF16);
}

auto Tiled(cudaError_t (*launcher)(const Queue&, const MatmulOperands&), int tile_side) {
  return [=](const Problem& problem) {
    const auto product = [=](const Queue& queue, const Call&, const MatmulOperands& op,
                             std::byte*) { return launcher(queue, op); };
    return MatmulKernel(problem, product, tile_side);
  };
}

}  // namespace

Kernel MatmulKernel(const Problem& problem, PlacedProduct product, int tile_side,
                    int64_t scratch_bytes) {
  const matmul::Form form = matmul::FormOf(problem.attributes);
  const bool ragged = std::min({form.m, form.n, form.k}) == matmul::kRagged;
  // Hopper's kernels follow the rows of A as it is stored, once an FP8 one has been turned.
  const bool along_depth = form.transpose_a && !IsFp8(problem.inputs[kA].dtype);
  const int64_t placed_bytes = PlacedGroups::Bytes(form.groups);
  const auto launcher = [=, product = std::move(product)](const Queue& queue, const Call& call) {
    const matmul::Layout layout = LayoutOf(form, call);
    const MatmulOperands op{.a = FactorOf(form, call, kA),
                            .b = FactorOf(form, call, kB),
                            .alpha = call.inputs[kAlpha].as<float>(),
                            .beta = call.inputs[kBeta].as<float>(),
                            .c = call.inputs[kC].data,
                            .d = call.outputs[0].data,
                            .c_type = call.inputs[kC].dtype,
                            .d_type = call.outputs[0].dtype,
                            .placed = {call.workspace, form.groups}};
    if (const cudaError_t error = PlaceGroups(queue, layout, op.placed, tile_side, along_depth))
      return error;
    std::byte* const scratch = static_cast<std::byte*>(call.workspace) + placed_bytes;
    if (const cudaError_t error = product(queue, call, op, scratch)) return error;
    return ragged && form.zero_rest ? ZeroRest(queue, layout, op) : cudaSuccess;
  };
  return WithWorkspace(placed_bytes + scratch_bytes, Calling(launcher));
}

void AddMatmulVariants(KernelTable& table, [[maybe_unused]] const Chip& chip) {
  // The operands have types of their own, which each variant looks at.
  const Needs any_type{.types = {DType::kF32, DType::kBF16, DType::kF16}};
  const Adder add(table, Invariance::kNone, any_type);
  add.Needing(OnHopper({.types = {DType::kBF16}}))(matmul::kOp, "hopper", FitsHopperMatmul,
                                                   PrepareHopperMatmul, {"single", "paired"});
#ifdef MOE_GROUPED_LT
  table.Add(GroupedLtVariant(chip, FindInCublasLt));
#endif
  Adder(table, Invariance::kClaimed, any_type)(matmul::kOp, "mma", FitsMmaMatmul,
                                               Tiled(MmaMatmul, kMmaMatmulTile));
  add(matmul::kOp, Tiled(PortableMatmul, kPortableMatmulTile));
}

}  // namespace moe::cuda
