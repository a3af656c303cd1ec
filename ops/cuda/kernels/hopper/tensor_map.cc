#include "ops/cuda/kernels/hopper/tensor_map.h"

#include <array>

namespace moe::cuda::hopper {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int kMaxAxes = 5;

// Found through the runtime, so that nothing links the driver's library.
decltype(&cuTensorMapEncodeTiled) FindEncoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

}  // namespace

cudaError_t EncodeMap(CUtensorMap& map, const void* data, std::initializer_list<MapAxis> axes) {
  static const auto encode = FindEncoder();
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
             box[0] * kElementBytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t EncodeRaggedStoreMap(CUtensorMap& map, void* data, int64_t rows, int64_t columns,
                                 int box_rows, int box_columns) {
  const char* early = static_cast<const char*>(data) - kMaxRaggedRows * columns * kElementBytes;
  return EncodeMap(
      map, early,
      {{columns, 1, box_columns}, {kMaxRaggedRows, columns, box_rows}, {rows + 1, columns, 1}});
}

}  // namespace moe::cuda::hopper
