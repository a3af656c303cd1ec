#include "ops/cpu/einsum/variants.h"

#include <algorithm>
#include <cstring>

#include "ops/defs/einsum/ops.h"

namespace moe::cpu {
namespace {

using einsum::Permutation;

constexpr int64_t kPermutedInATask = 1 << 15;

int64_t LiveElementsOf(const Tensor& x) { return x.rows().Live() * x.columns(); }

// A parameter need not be aligned, so elements move as bytes.
template <int64_t kBytes>
void PermuteLines(const Permutation& p, const std::byte* x, std::byte* y, ThreadPool& pool) {
  if (p.elements == 0) return;
  const int64_t length = p.axes[Permutation::kLast].extent.value;
  const int64_t stride = p.axes[Permutation::kLast].source.value;
  const int64_t lines = p.elements / length, each = CeilDiv(kPermutedInATask, length);
  pool.Run(CeilDiv(lines, each), [&](int64_t task, int /*lane*/) {
    for (int64_t line = task * each; line < std::min(lines, (task + 1) * each); ++line) {
      const Permutation::Place place = p.PlaceOf<Permutation::kLast>(line);
      const std::byte* const source = x + place.source * kBytes;
      std::byte* const target = y + place.target * kBytes;
      if (stride == 1) {
        std::memcpy(target, source, length * kBytes);
        continue;
      }
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(target + i * kBytes, source + i * stride * kBytes, kBytes);
      }
    }
  });
}

Kernel PreparePermute(const Problem& problem, ThreadPool& pool) {
  const auto move = problem.inputs[0].dtype == DType::kF32 ? PermuteLines<4> : PermuteLines<2>;
  return {[move, &pool, p = einsum::PermutationOf(problem.attributes)](Stream&, const Call& call) {
    const Tensor& x = call.inputs[0];
    move(p.For(LiveElementsOf(x)), x.as<std::byte>(), call.outputs[0].as<std::byte>(), pool);
    return OkStatus();
  }};
}

StatusOr<Kernel> PrepareEvenOffsets(const Problem& problem) {
  MOE_ASSIGN_OR_RETURN(const int64_t divisor, einsum::OffsetsDivisor(problem));
  return Kernel{[divisor](Stream&, const Call& call) {
    const Tensor& offsets = call.outputs[0];
    const int64_t rows = LiveElementsOf(call.inputs[0]) / divisor;
    for (int64_t group = 0; group < offsets.dims[0]; ++group) {
      offsets.as<int32_t>()[group] = static_cast<int32_t>(group * rows);
    }
    return OkStatus();
  }};
}

}  // namespace

void AddEinsumVariants(KernelTable& table, ThreadPool& pool) {
  table.Add({.op = einsum::kEvenOffsets,
             .name = "reference",
             .portable = true,
             .prepare = PrepareEvenOffsets});
  table.Add({.op = einsum::kPermute,
             .name = "reference",
             .portable = true,
             .prepare = [&pool](const Problem& problem) { return PreparePermute(problem, pool); }});
}

}  // namespace moe::cpu
