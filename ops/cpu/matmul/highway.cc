// Each thread takes a patch of one group's result at a time.

#include <algorithm>
#include <array>

#include "ops/cpu/highway/patch.h"
#include "ops/cpu/matmul/kernels.h"

namespace moe::cpu {
namespace {

using highway::Patch;
using highway::Simd;

constexpr int64_t kMatmulRows = Patch::kMaxRows / 2;

struct PatchedGroup {
  matmul::Group group;
  int index;
  int64_t first_patch;
};

// Makes `count` sums the elements of D from index `at` on.
void StoreBlended(const Simd& simd, const Call& call, Blend blend, float* sums, int64_t at,
                  int64_t count) {
  if (blend.alpha != 1) simd.scale(sums, blend.alpha, count);
  if (const Tensor& c = call.inputs[matmul::kC]; blend.beta != 0) {
    std::array<float, Patch::kMaxColumns> terms;
    highway::WidenAny(simd, c.as<std::byte>() + at * SizeOf(c.dtype), c.dtype, terms.data(), count);
    simd.add_scaled(sums, terms.data(), blend.beta, count);
  }
  const Tensor& d = call.outputs[0];
  std::byte* const target = d.as<std::byte>() + at * SizeOf(d.dtype);
  if (d.dtype == DType::kF16) return Convert(DType::kF32, sums, d.dtype, target, count);
  simd.narrow(sums, d.dtype, target, count);
}

}  // namespace

int64_t HighwayMatmulWorkspace(int groups, int threads) {
  return threads * highway::PatchScratchFloats() * int64_t{sizeof(float)} +
         groups * int64_t{sizeof(PatchedGroup)};
}

int64_t HighwayMatmul(const matmul::Layout& layout, const Call& call, ThreadPool& pool,
                      const Simd& simd) {
  const auto scratch = [&](int lane) {
    return static_cast<float*>(call.workspace) + lane * highway::PatchScratchFloats();
  };
  auto* const groups = reinterpret_cast<PatchedGroup*>(scratch(pool.threads()));
  PatchedGroup* last = groups;
  int64_t patches = 0;
  const int64_t end = layout.ForEachGroup([&](int index, const matmul::Group& g) {
    *last++ = {g, index, patches};
    patches += CeilDiv(g.m, kMatmulRows) * CeilDiv(g.n, Patch::kMaxColumns);
  });

  const matmul::Factor a = FactorOf(layout.form, call, matmul::kA);
  const matmul::Factor b = FactorOf(layout.form, call, matmul::kB);
  pool.Run(patches, [&](int64_t task, int lane) {
    const PatchedGroup& found =
        *(std::ranges::upper_bound(groups, last, task, {}, &PatchedGroup::first_patch) - 1);
    const matmul::Group& g = found.group;
    const int64_t across = CeilDiv(g.n, Patch::kMaxColumns);
    const int64_t top = (task - found.first_patch) / across * kMatmulRows;
    const int64_t left = (task - found.first_patch) % across * Patch::kMaxColumns;
    const Patch patch{{top, std::min(kMatmulRows, g.m - top)},
                      {left, std::min(Patch::kMaxColumns, g.n - left)}};
    const Blend blend(call, found.index);
    const auto finish = [&](int64_t row, float* sums) {
      StoreBlended(simd, call, blend, sums, g.start.d + row * g.n + left, patch.columns.count);
    };
    highway::MultiplyPatch(simd, {a.AsA(g)}, {b.AsB(g)}, g.k, patch, scratch(lane), finish);
  });
  return end;
}

}  // namespace moe::cpu
