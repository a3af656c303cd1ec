#pragma once

// The kernels of grouped_matmul. A call runs PlaceGroups, then one of the products, then ZeroRest.

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/matmul/factor.h"
#include "ops/defs/matmul/layout.h"

namespace moe::cuda {

// What PlaceGroups leaves at the start of the workspace. A group that is left out has sizes of 0,
// so all that is here can be followed unchecked.
struct PlacedGroups {
  PlacedGroups(void* workspace, int group_count)
      : groups(static_cast<matmul::Group*>(workspace)),
        end(reinterpret_cast<int64_t*>(groups + group_count)),
        first_tiles(end + 1),
        offsets(reinterpret_cast<int32_t*>(first_tiles + group_count + 1)),
        count(group_count) {}

  static int64_t Bytes(int64_t groups) {
    constexpr int64_t kEach = sizeof(matmul::Group) + sizeof(int64_t) + sizeof(int32_t);
    return RoundUp((groups + 1) * kEach, kBufferAlignment);
  }

  matmul::Group* groups;
  int64_t* end;          // The element of D after the last group.
  int64_t* first_tiles;  // Of each group, and then how many there are.
  // Likewise for M, or for K, while the sum is below 2^31.
  int32_t* offsets;
  int count;
};

// One call, as the kernels take it.
struct MatmulOperands {
  matmul::Factor a;
  matmul::Factor b;
  const float* alpha;
  const float* beta;
  const void* c;
  void* d;
  DType c_type;
  DType d_type;
  PlacedGroups placed;
};

// ---- placement.cu ----
// It counts square tiles of `tile_side`. With `along_depth` the offsets are those of K.
cudaError_t PlaceGroups(const Queue& queue, const matmul::Layout& layout,
                        const PlacedGroups& placed, int tile_side, bool along_depth);
cudaError_t ZeroRest(const Queue& queue, const matmul::Layout& layout, const MatmulOperands& op);

// ---- portable.cu ----
inline constexpr int kPortableMatmulTile = 64;
cudaError_t PortableMatmul(const Queue& queue, const MatmulOperands& op);

// ---- mma.cu ----
inline constexpr int kMmaMatmulTile = 128;
// Neither factor is f32, and they are not f16 and bf16.
cudaError_t MmaMatmul(const Queue& queue, const MatmulOperands& op);

// ---- arrangement.cu: copies, for a kernel that wants FP8 in lines along the depth ----
// Transposes each of `groups` matrices of bytes, whose `rows` are a multiple of 4.
cudaError_t TransposeCodes(const Queue& queue, const std::byte* source, std::byte* target,
                           int groups, int64_t rows, int64_t columns);
// Writes a scale for each row of op(A) and each block of the depth.
cudaError_t SpreadRowScales(const Queue& queue, const MatmulOperands& op, float* target);
// Writes one for each square block of op(B) transposed, times alpha.
cudaError_t SpreadBlockScales(const Queue& queue, const MatmulOperands& op, float* target);

// ---- kernels/hopper/grouped_matmul.cu ----
// `product` has the operands of grouped_gemm, or without op.b.lines_are_rows those of
// grouped_input_grad; or, without op.a.lines_are_rows, those of grouped_weight_grad.
cudaError_t HopperBlendedProduct(const Queue& queue, const Call& product, const MatmulOperands& op);

}  // namespace moe::cuda
