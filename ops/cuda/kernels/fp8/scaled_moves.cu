// scaled_dispatch and scaled_scatter_rows. A block goes by token, so that each is read once.

#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace {

constexpr int kSpreadThreads = 128;

struct Spread {
  const void* codes;
  const float* scales;
  const int32_t* places;
  void* spread_codes;
  float* spread_scales;
  Rows tokens;
  int top_k;
  int columns;

  template <typename T>
  __device__ void Copy(const T* source, T* target, int64_t length) const {
    const int64_t token = blockIdx.x;
    for (int i = threadIdx.x; i < length; i += kSpreadThreads) {
      const T value = source[token * length + i];
#pragma unroll 4
      for (int slot = 0; slot < top_k; ++slot) {
        const int32_t place = places[token * top_k + slot];
        if (place >= 0) target[place * length + i] = value;
      }
    }
  }
};

template <typename Codes>
__global__ void __launch_bounds__(kSpreadThreads) SpreadKernel(Spread s) {
  AwaitPreviousKernel();
  if (blockIdx.x >= s.tokens.Live()) return;
  s.Copy(static_cast<const Codes*>(s.codes), static_cast<Codes*>(s.spread_codes),
         s.columns / sizeof(Codes));
  s.Copy(s.scales, s.spread_scales, ScaleBlocks(s.columns));
}

}  // namespace

cudaError_t SpreadScaledRows(const Queue& queue, const Call& call, int places) {
  const auto& in = call.inputs;
  const Spread spread{.codes = in[0].data,
                      .scales = in[1].as<float>(),
                      .places = in[places].as<int32_t>(),
                      .spread_codes = call.outputs[0].data,
                      .spread_scales = call.outputs[1].as<float>(),
                      .tokens = in[0].rows(),
                      .top_k = static_cast<int>(in[places].dims[1]),
                      .columns = static_cast<int>(in[0].dims[1])};
  const auto kernel =
      spread.columns % sizeof(uint4) == 0 ? SpreadKernel<uint4> : SpreadKernel<uint8_t>;
  return Launch(kernel, queue, {dim3(in[0].dims[0]), kSpreadThreads}, spread);
}

}  // namespace moe::cuda
