#pragma once

// How the lists of variants make kernels of launchers.

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

inline Status Launched(cudaError_t error) { return Check(error, "launching a kernel"); }

// A kernel that calls launcher(queue, call, options...).
template <typename Launcher, typename... Options>
// NOLINTNEXTLINE(performance-unnecessary-value-param): a function must decay to a pointer.
Kernel Calling(Launcher launcher, Options... options) {
  return {[=](Stream& stream, const Call& call) {
    return Launched(launcher(CudaStream::QueueOf(stream).For(call), call, options...));
  }};
}

inline Kernel WithWorkspace(int64_t bytes, Kernel kernel) {
  kernel.workspace_bytes = bytes;
  return kernel;
}

inline float Float(const Problem& problem, std::string_view name) {
  return static_cast<float>(problem.attributes.Float(name));
}

// Prepares a launcher whose options are the named float attributes.
template <typename Launcher, typename... Names>
auto Taking(Launcher launcher, Names... names) {
  return [=](const Problem& problem) -> StatusOr<Kernel> {
    return Calling(launcher, Float(problem, names)...);
  };
}

// Likewise for the settings of a GLU.
template <typename Launcher>
auto TakingGlu(Launcher launcher) {
  return [=](const Problem& problem) { return Calling(launcher, GluOf(problem.attributes)); };
}

// Likewise for integer attributes.
template <typename Launcher, typename... Names>
auto TakingInts(Launcher launcher, Names... names) {
  return [=](const Problem& problem) {
    return Calling(launcher, static_cast<int>(problem.attributes.Int(names))...);
  };
}

// bf16 in rows of whole vectors, and the same for the result too.
inline Needs VectorRows() { return {.types = {DType::kBF16}, .alignment = 16}; }
inline Needs VectorRowsAndResults() {
  return {.types = {DType::kBF16}, .alignment = 16, .result_alignment = 16};
}

// WGMMA exists on sm_90 alone.
inline Needs OnHopper(Needs needs) {
  needs.least_capability = needs.most_capability = 90;
  return needs;
}

// Adds to a table: a tuned variant by its name, or the portable one.
class Adder {
 public:
  // The tuned ones have `invariance` and `needs`.
  explicit Adder(KernelTable& table, Invariance invariance = Invariance::kNone, Needs needs = {})
      : table_(table), invariance_(invariance), needs_(std::move(needs)) {}

  Adder Needing(Needs needs) const { return Adder(table_, invariance_, std::move(needs)); }
  // See Variant::can_follow.
  Adder Following() const {
    Adder following = *this;
    following.can_follow_ = true;
    return following;
  }

  void operator()(std::string_view op, std::string_view name, const auto& supports,
                  const auto& prepare,
                  // NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
                  std::vector<std::string_view> tiles = {}) const {
    table_.Add({.op = op,
                .name = name,
                .invariance = invariance_,
                .needs = needs_,
                .supports = supports,
                .prepare = prepare,
                .tiles = std::move(tiles),
                .can_follow = can_follow_});
  }
  void operator()(std::string_view op, auto prepare) const {
    table_.Add({.op = op, .name = "portable", .portable = true, .prepare = prepare});
  }

 private:
  KernelTable& table_;
  Invariance invariance_;
  Needs needs_;
  bool can_follow_ = false;
};

}  // namespace moe::cuda
