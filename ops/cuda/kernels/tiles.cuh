#pragma once

// Tiles of bf16 in shared memory, and the tensor-core steps of sm_80 on them.

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes. Unless `valid` it reads nothing and writes zeros.
__device__ __forceinline__ void CopyAsync(uint32_t target, const void* source, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(valid ? 16 : 0)
               : "memory");
}
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits until at most `kPending` of this thread's committed batches are unfinished.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices, spread over a warp as the tensor cores take them.
struct Fragment {
  uint32_t at[4];
};

// sums (16 x 8) += a (16 x 16) times half `side` of b (16 x 16).
__device__ __forceinline__ void Mma(float (&sums)[4], const Fragment& a, const Fragment& b,
                                    int side) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * side]),
        "r"(b.at[2 * side + 1]));
}

// Where element i of a lane's sums lies in the 16 x 8 result.
__device__ __forceinline__ int SumRow(int i) { return LaneIndex() / 4 + i / 2 * 8; }
__device__ __forceinline__ int SumColumn(int i) { return LaneIndex() % 4 * 2 + i % 2; }

// Rows of kColumns elements. The 16-byte vectors of a row are permuted by its number, so that eight
// rows of one column fall in different banks. With 64 columns this is TMA's 128-byte swizzle.
template <int kColumns>
struct SharedTile {
  static constexpr int kVectors = kColumns / kVector;
  static constexpr int kRowBytes = kColumns * sizeof(bf16);

  uint32_t address;

  __device__ uint32_t At(int row, int vector) const {
    return address + row * kRowBytes + (vector ^ (row & 7)) * 16;
  }
  // `row` is a multiple of 8.
  __device__ SharedTile From(int row) const { return {address + row * kRowBytes}; }

  // kThreads threads, of which this is `thread`, start copying kRows rows that lie `stride` apart.
  // What is past `rows` or `columns` becomes zero.
  template <int kRows, int kThreads>
  __device__ __forceinline__ void Fill(int thread, const bf16* source, int64_t stride, int rows,
                                       int columns = kColumns) const {
    const int vector = thread % kVectors;
#pragma unroll
    for (int pass = 0; pass < kRows * kVectors / kThreads; ++pass) {
      const int row = pass * (kThreads / kVectors) + thread / kVectors;
      const bool valid = row < rows && vector * kVector < columns;
      CopyAsync(At(row, vector), source + row * stride + vector * kVector, valid);
    }
  }

  // The 16 x 16 block at (16 * down, 16 * across), as the operand a of Mma.
  __device__ Fragment AsLeft(int down, int across) const {
    return Load<false>(16 * down + LaneIndex() % 16, 2 * across + LaneIndex() / 16);
  }
  // As the operand b, when the tile's columns are what is summed over.
  __device__ Fragment AsRight(int down, int across) const {
    return Load<false>(16 * down + LaneIndex() % 8 + LaneIndex() / 16 * 8,
                       2 * across + LaneIndex() / 8 % 2);
  }
  // As the operand b, when the tile's rows are what is summed over.
  __device__ Fragment AsRightTransposed(int down, int across) const {
    return Load<true>(16 * down + LaneIndex() % 16, 2 * across + LaneIndex() / 16);
  }

 private:
  template <bool kTransposed>
  __device__ __forceinline__ Fragment Load(int row, int vector) const {
    Fragment f;
    if constexpr (kTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                   : "r"(At(row, vector)));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                   : "r"(At(row, vector)));
    }
    return f;
  }
};

// sums (16 kDown x 8 kAcross) += left times right transposed, over all columns of the two tiles.
template <int kDown, int kAcross, int kColumns>
__device__ __forceinline__ void MultiplyTiles(float (&sums)[kDown][kAcross][4],
                                              SharedTile<kColumns> left,
                                              SharedTile<kColumns> right) {
#pragma unroll
  for (int k = 0; k < kColumns / 16; ++k) {
    Fragment a[kDown];
#pragma unroll
    for (int m = 0; m < kDown; ++m) a[m] = left.AsLeft(m, k);
#pragma unroll
    for (int n = 0; n < kAcross; n += 2) {
      const Fragment b = right.AsRight(n / 2, k);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        Mma(sums[m][n], a[m], b, 0);
        Mma(sums[m][n + 1], a[m], b, 1);
      }
    }
  }
}

}  // namespace moe::cuda
