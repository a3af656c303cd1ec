// The problems that the experts' Hopper kernels can take: those in which only the rows of A, as it
// is stored, may be ragged, so that every matrix has rows of one length.

#include "ops/cuda/kernels/hopper/fp8/launchers.h"
#include "ops/cuda/kernels/hopper/launchers.h"
#include "ops/cuda/matmul/variants.h"

namespace moe::cuda {
namespace {

using enum matmul::Operands;
using matmul::Form;
using matmul::kScaleBlock;

// From about this many rows a group on, arithmetic and not memory sets the pace.
constexpr double kBusyRows = 128;

bool IsConstantMultiple(int64_t size, int64_t of) { return size > 0 && size % of == 0; }

Tensor View(const void* data, DType dtype, const Dims& dims) {
  return {const_cast<void*>(data), dtype, dims};
}

// All the groups' matrices, one below the other.
Tensor Stacked(const Tensor& packed, int64_t columns) {
  return View(packed.data, packed.dtype, {packed.dims.Count() / columns, columns});
}

Tensor OffsetsOf(const PlacedGroups& placed) {
  return View(placed.offsets, DType::kI32, {placed.count + 1});
}

bool FitsHopperBf16(const Problem& problem, const Form& f) {
  const auto& in = problem.inputs;
  const DType result = problem.outputs[0].dtype;
  if (in[kA].dtype != DType::kBF16 || in[kB].dtype != DType::kBF16 || result == DType::kF16 ||
      (in[kC].present() && in[kC].dtype != result)) {
    return false;
  }
  return f.transpose_a ? !f.transpose_b && IsConstantMultiple(f.m, 8) : IsConstantMultiple(f.k, 8);
}

bool FitsHopperFp8(const Problem& problem, const Form& f) {
  const auto& in = problem.inputs;
  const matmul::Factor a = FactorOf(f, {}, kA), b = FactorOf(f, {}, kB);
  return IsFp8(in[kA].dtype) && in[kB].dtype == DType::kE4M3 && !in[kC].present() &&
         problem.outputs[0].dtype == DType::kBF16 && IsConstantMultiple(f.k, 16) &&
         (!f.transpose_a || f.m != matmul::kRagged) && a.SharesAlongDepth() &&
         b.SharesAlongDepth() && b.SharesAcrossLines();
}

cudaError_t MultiplyAlongRows(const Queue& queue, const Form& f, const Call& call,
                              const MatmulOperands& op) {
  Call product{.inputs = {Stacked(call.inputs[kA], f.m), Stacked(call.inputs[kB], f.n),
                          OffsetsOf(op.placed)},
               .outputs = {View(op.d, op.d_type, {f.groups, f.m, f.n})}};
  // A map needs an address, even if no row of it is read.
  for (Tensor& rows : std::span(product.inputs).first(2)) {
    if (rows.dims[0] == 0) rows.data = call.workspace;
  }
  return op.alpha == nullptr && op.c == nullptr ? HopperGroupedWeightGrad(queue, product)
                                                : HopperBlendedProduct(queue, product, op);
}

cudaError_t MultiplyRows(const Queue& queue, const Form& f, const Call& call,
                         const MatmulOperands& op, bool paired) {
  const Dims weights = f.transpose_b ? Dims{f.groups, f.n, f.k} : Dims{f.groups, f.k, f.n};
  const Call product{.inputs = {Stacked(call.inputs[kA], f.k), View(op.b.data, op.b.dtype, weights),
                                OffsetsOf(op.placed)},
                     .outputs = {Stacked(call.outputs[0], f.n)}};
  if (product.inputs[0].dims[0] == 0 || product.outputs[0].dims[0] == 0) return cudaSuccess;
  if (op.alpha != nullptr || op.c != nullptr || op.d_type != DType::kBF16) {
    return HopperBlendedProduct(queue, product, op);
  }
  const RowsMethod method = paired ? RowsMethod::kPaired : RowsMethod::kSingle;
  return (f.transpose_b ? HopperGroupedGemm : HopperGroupedInputGrad)(queue, product, method);
}

// Brings the operands into the form of scaled_gemm's, through copies of those that differ from it.
class Fp8Product {
 public:
  Fp8Product(const Problem& problem, const Form& f) : form_(f) {
    const auto& in = problem.inputs;
    const int64_t blocks = CeilDiv(f.k, kScaleBlock);
    const bool a_scales_fit = !f.transpose_a && f.a_scaling.blocked && f.a_scaling.row_shift == 0;
    const bool b_scales_fit = f.transpose_b && f.b_scaling.blocked && !in[kAlpha].present();
    if (f.transpose_a) a_ = Reserve(in[kA].bytes());
    if (!f.transpose_b) b_ = Reserve(in[kB].bytes());
    if (!a_scales_fit) a_scales_ = Reserve(in[kA].bytes() / f.k * blocks * sizeof(float));
    if (!b_scales_fit) {
      b_scales_ = Reserve(f.groups * CeilDiv(f.n, kScaleBlock) * blocks * sizeof(float));
    }
  }

  int64_t scratch_bytes() const { return bytes_; }

  cudaError_t operator()(const Queue& queue, const Call& call, const MatmulOperands& op,
                         std::byte* scratch) const {
    const Form& f = form_;
    const int64_t blocks = CeilDiv(f.k, kScaleBlock);
    // No group reaches past the shortest of these.
    int64_t rows = std::min(call.inputs[kA].bytes() / f.k, call.outputs[0].dims.Count() / f.n);
    if (!a_scales_) rows = std::min(rows, call.inputs[kAScales].dims.Count() / blocks);
    if (rows == 0) return cudaSuccess;

    const auto place = [&](std::optional<int64_t> copy, const void* own) {
      return copy ? scratch + *copy : own;
    };
    const Call product{.inputs = {View(place(a_, op.a.data), op.a.dtype, {rows, f.k}),
                                  View(place(b_, op.b.data), op.b.dtype, {f.groups, f.n, f.k}),
                                  OffsetsOf(op.placed),
                                  View(place(a_scales_, op.a.scales), DType::kF32, {rows, blocks}),
                                  View(place(b_scales_, op.b.scales), DType::kF32,
                                       {f.groups, CeilDiv(f.n, kScaleBlock), blocks})},
                       .outputs = {View(op.d, op.d_type, {rows, f.n})}};
    const auto& in = product.inputs;
    cudaError_t error = cudaSuccess;
    if (a_) error = TransposeCodes(queue, op.a.data, scratch + *a_, f.groups, f.k, f.m);
    if (b_ && error == cudaSuccess) {
      error = TransposeCodes(queue, op.b.data, scratch + *b_, f.groups, f.k, f.n);
    }
    if (a_scales_ && error == cudaSuccess) error = SpreadRowScales(queue, op, in[3].as<float>());
    if (b_scales_ && error == cudaSuccess) error = SpreadBlockScales(queue, op, in[4].as<float>());
    return error == cudaSuccess ? HopperScaledGemm(queue, product) : error;
  }

 private:
  int64_t Reserve(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + RoundUp(bytes, kBufferAlignment));
  }

  Form form_;
  int64_t bytes_ = 0;
  std::optional<int64_t> a_, b_, a_scales_, b_scales_;  // Where each copy lies in the scratch.
};

}  // namespace

bool FitsHopperMatmul(const Problem& problem) {
  const Form f = matmul::FormOf(problem.attributes);
  if (!problem.inputs[kA].present() || !IsConstantMultiple(f.n, 8) ||
      !(FitsHopperBf16(problem, f) || FitsHopperFp8(problem, f))) {
    return false;
  }
  // The kernels count rows in 32 bits.
  const int64_t a_rows = problem.inputs[kA].dims.Count() / (f.transpose_a ? f.m : f.k);
  const int64_t b_rows = problem.inputs[kB].dims.Count() / (f.transpose_b ? f.k : f.n);
  return std::max({a_rows, b_rows, problem.outputs[0].dims.Count() / f.n}) < matmul::kMaxSize;
}

Kernel PrepareHopperMatmul(const Problem& problem) {
  const Form f = matmul::FormOf(problem.attributes);
  if (IsFp8(problem.inputs[kA].dtype)) {
    const Fp8Product product(problem, f);
    return MatmulKernel(problem, product, kPortableMatmulTile, product.scratch_bytes());
  }
  const bool paired =
      problem.tile.empty() ? matmul::AveragesOf(problem).m >= kBusyRows : problem.tile == "paired";
  return MatmulKernel(
      problem, [=](const Queue& queue, const Call& call, const MatmulOperands& op, std::byte*) {
        return f.transpose_a ? MultiplyAlongRows(queue, f, call, op)
                             : MultiplyRows(queue, f, call, op, paired);
      });
}

}  // namespace moe::cuda
