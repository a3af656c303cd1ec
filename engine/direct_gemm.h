#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "engine/target.h"
#include "ops/defs/matmul/layout.h"

namespace moe {

// What a grouped product is made for. engine/gemm.h has the meanings.
struct GemmConfig {
  struct Size {
    int64_t constant = 0;  // Or matmul::kRagged.
    int64_t total = 0;
    int64_t average = 0;

    bool ragged() const { return constant == matmul::kRagged; }
  };
  enum class Scaling { kNone, kGroup, kVectors, kSquares };
  struct Factor {
    DType dtype = DType::kBF16;
    bool transposed = false;
    Scaling scaling = Scaling::kNone;
  };

  int64_t groups = 0;
  Size m, n, k;
  Factor a, b;
  DType result = DType::kBF16;
  bool alpha = false;
  bool adds_c = false;
  bool offsets = false;
  bool trains = false;
};

// grouped_matmul on the caller's tensors and stream, with no memory of its own. Immutable, so any
// number of threads may call it at once. A call allocates nothing and waits for nothing.
class DirectGemm {
 public:
  // A call's tensors are the op's operands, in their order, and then these.
  enum Role : int { kD = matmul::kBScales + 1, kGradD, kGradA, kGradB, kGradC, kRoles };
  using Tensors = std::array<Tensor, kRoles>;
  static std::string_view NameOf(int role);

  static StatusOr<DirectGemm> Create(Target target, const GemmConfig& config);

  const Target& target() const { return target_; }
  const Plan& plan() const { return forward_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // The largest tensor that is of use in a role, without data. Not present if there is no such
  // role.
  Tensor Largest(int role) const;

  Status Run(const Tensors& tensors, std::span<std::byte> workspace, Stream& stream) const;
  // Writes those gradients that are given.
  Status Backward(Tensors tensors, std::span<std::byte> workspace, Stream& stream) const;

 private:
  // Gives the sizes of the open tensors. Those in `roles` must be given if the graph has them.
  StatusOr<Sizes> Check(const Tensors& tensors, std::span<const int> roles,
                        std::span<std::byte> workspace) const;
  Status CheckSize(int role, const Tensor& tensor, std::array<int, kSymbolCount>& setters,
                   Sizes& sizes) const;
  Status Queue(const Plan& plan, const Tensors& tensors, const Sizes& sizes,
               std::span<std::byte> workspace, Stream& stream) const;

  Target target_;
  std::array<std::optional<TensorType>, kRoles> types_;
  Plan forward_;
  std::vector<Plan> gradients_;  // Of A, B and C.
  int64_t workspace_bytes_ = 0;
};

}  // namespace moe
