#include "ops/cuda/kernels/hopper/tensor_map.h"

#include <array>

#include "ops/cuda/runtime.h"

namespace moe::cuda::hopper {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int kMaxAxes = 5;

CUtensorMapSwizzle SwizzleOf(int64_t row_bytes) {
  if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

cudaError_t EncodeMap(CUtensorMap& map, const void* data, std::initializer_list<MapAxis> axes) {
  static const auto encode =
      FindInDriver<decltype(&cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  if (encode == nullptr) return cudaErrorSymbolNotFound;

  std::array<cuuint64_t, kMaxAxes> extents{};
  std::array<cuuint64_t, kMaxAxes> strides{};
  std::array<cuuint32_t, kMaxAxes> box{};
  constexpr std::array<cuuint32_t, kMaxAxes> kEveryElement = {1, 1, 1, 1, 1};
  int rank = 0;
  for (const MapAxis& axis : axes) {
    extents[rank] = axis.extent;
    strides[rank] = axis.stride * kElementBytes;
    box[rank++] = axis.box;
  }
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, rank, const_cast<void*>(data), extents.data(),
             &strides[1], box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             SwizzleOf(box[0] * kElementBytes), CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t EncodeRaggedMap(CUtensorMap& map, const void* data, int64_t rows,
                            const MapAxis& columns, int box_rows) {
  const int64_t stride = columns.stride;
  return EncodeMap(map, data,
                   {{columns.extent, 1, columns.box},
                    {kRaggedExtent, stride, box_rows},
                    {rows + 1, stride, 1},
                    {kRaggedExtent + 1, (int64_t{1} << 34) - stride, 1}});
}

}  // namespace moe::cuda::hopper
