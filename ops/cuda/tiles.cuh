#pragma once

// Collectives on tiles, for kernels that own their tile loop. Experimental. This file is installed
// as engine/experimental/tiles.cuh, and docs/tile-collectives.md is its manual.
//
// Every thread of a block makes each call, with the same arguments. Block b talks only to block b
// of the other ranks, which must make the same calls in the same order. A call synchronises the
// block as it starts and ends, so its tile may have just been written, and may be written again at
// once. It returns false, to the whole block, if the heap has failed; the host learns why from the
// error word. Kernels that share a context must not overlap in time on one rank.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "tiles/all_reduce.h"
#include "tiles/one_sided.h"
#include "tiles/row_exchange.h"
#include "tiles/shards.h"

namespace moe::tiles::detail {

template <>
struct Element<__half> {
  static __device__ void Widen(uint32_t word, float* values) {
    values[0] = __half2float(__ushort_as_half(static_cast<uint16_t>(word)));
    values[1] = __half2float(__ushort_as_half(static_cast<uint16_t>(word >> 16)));
  }
  static __device__ uint32_t Narrow(const float* values) {
    return __half_as_ushort(__float2half_rn(values[0])) |
           uint32_t{__half_as_ushort(__float2half_rn(values[1]))} << 16;
  }
};

template <>
struct Element<__nv_bfloat16> {
  static __device__ void Widen(uint32_t word, float* values) {
    values[0] = __uint_as_float(word << 16);
    values[1] = __uint_as_float(word & 0xffff0000);
  }
  static __device__ uint32_t Narrow(const float* values) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(values[0])) |
           uint32_t{__bfloat16_as_ushort(__float2bfloat16_rn(values[1]))} << 16;
  }
};

}  // namespace moe::tiles::detail
