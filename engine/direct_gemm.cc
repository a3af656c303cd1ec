#include "engine/direct_gemm.h"

#include <algorithm>

#include "engine/gemm_graph.h"
#include "engine/lent_memory.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

using enum matmul::Operands;

bool IsGemmResult(int role) { return role == DirectGemm::kD || role >= DirectGemm::kGradA; }
bool IsGemmScales(int role) { return role == kAScales || role == kBScales; }

}  // namespace

std::string_view DirectGemm::NameOf(int role) {
  static constexpr std::array<std::string_view, kRoles> kNames = {"a",
                                                                  "b",
                                                                  "c",
                                                                  "alpha",
                                                                  "beta",
                                                                  "m",
                                                                  "n",
                                                                  "k",
                                                                  "a_scales",
                                                                  "b_scales",
                                                                  "d",
                                                                  "the gradient of d",
                                                                  "the gradient of a",
                                                                  "the gradient of b",
                                                                  "the gradient of c"};
  return kNames[role];
}

StatusOr<DirectGemm> DirectGemm::Create(Target target, const GemmConfig& config) {
  MOE_ASSIGN_OR_RETURN(const GemmGraph built, GemmGraph::Build(config));
  DirectGemm gemm;
  for (int role = 0; role < kRoles; ++role) {
    if (built.Has(role)) gemm.types_[role] = built.graph.values[role].type;
  }
  for (size_t node = 0; node < built.graph.nodes.size(); ++node) {
    Plan& plan = node == 0 ? gemm.forward_ : gemm.gradients_.emplace_back();
    MOE_ASSIGN_OR_RETURN(plan, target.MakePlan(built.Only(node), built.largest));
    gemm.workspace_bytes_ = std::max(gemm.workspace_bytes_, plan.arena_bytes + kBufferAlignment);
  }
  gemm.target_ = std::move(target);
  return gemm;
}

Tensor DirectGemm::Largest(int role) const {
  const std::optional<TensorType>& type = types_[role];
  return type ? Tensor{.dtype = type->dtype, .dims = type->Resolve(forward_.bucket)} : Tensor{};
}

// `setters` holds one more than the role of the first tensor with each symbol.
Status DirectGemm::CheckSize(int role, const Tensor& tensor, std::array<int, kSymbolCount>& setters,
                             Sizes& sizes) const {
  const int64_t count = tensor.dims.Count(), most = Largest(role).dims.Count();
  const Symbol symbol = types_[role].value_or(TensorType{}).symbol;
  if (symbol == Symbol::kNone) {
    MOE_REQUIRE(count == most, NameOf(role), " is ", tensor.dims, ", expected ", most, " elements");
    return OkStatus();
  }
  MOE_REQUIRE(count <= most || IsGemmScales(role), NameOf(role), " is ", tensor.dims,
              ", but the totals allow at most ", most, " elements");
  int& setter = setters[static_cast<int>(symbol)];
  MOE_REQUIRE(setter == 0 || count == sizes[symbol], NameOf(role), " is ", tensor.dims,
              ", expected the ", sizes[symbol], " elements of ", NameOf(setter - 1));
  setter = role + 1;
  sizes[symbol] = std::min(count, most);
  return OkStatus();
}

StatusOr<Sizes> DirectGemm::Check(const Tensors& tensors, std::span<const int> roles,
                                  std::span<std::byte> workspace) const {
  for (const int role : roles) {
    MOE_REQUIRE(tensors[role].present() || !types_[role], NameOf(role), " is missing");
  }
  Sizes sizes;
  std::array<int, kSymbolCount> setters{};
  for (int role = 0; role < kRoles; ++role) {
    const Tensor& tensor = tensors[role];
    if (!tensor.present()) continue;
    const std::string_view name = NameOf(role);
    const Tensor largest = Largest(role);
    MOE_REQUIRE(largest.present(), name, " is given, but the options do not call for it");
    MOE_REQUIRE(tensor.dtype == largest.dtype, name, " is ", tensor.dtype, ", expected ",
                largest.dtype);
    MOE_RETURN_IF_ERROR(CheckSize(role, tensor, setters, sizes));
    const bool by_element =
        target_.device->info().shares_host_memory || (role >= kAlpha && role <= kK);
    const int64_t alignment = by_element ? SizeOf(tensor.dtype) : kVectorBytes;
    MOE_REQUIRE(reinterpret_cast<uintptr_t>(tensor.data) % alignment == 0, name,
                " needs data that is aligned to ", alignment, " bytes");
    MOE_REQUIRE(!Intersect(BytesOf(tensor), workspace), "the workspace overlaps ", name);
    for (int earlier = 0; earlier < role && IsGemmResult(role); ++earlier) {
      const bool in_place = role == kD && earlier == kC && tensor.data == tensors[kC].data;
      MOE_REQUIRE(in_place || !Intersect(BytesOf(tensor), BytesOf(tensors[earlier])), name,
                  " overlaps ", NameOf(earlier));
    }
  }
  MOE_REQUIRE(std::ssize(workspace) >= workspace_bytes_, "the workspace has ", workspace.size(),
              " bytes, expected ", workspace_bytes_);
  return sizes;
}

Status DirectGemm::Queue(const Plan& plan, const Tensors& tensors, const Sizes& sizes,
                         std::span<std::byte> workspace, Stream& stream) const {
  std::array<void*, kRoles> addresses{};
  std::ranges::transform(tensors, addresses.begin(), &Tensor::data);
  return Executor().Run(plan, {addresses, AlignedStart(workspace, plan.arena_bytes), sizes},
                        stream);
}

Status DirectGemm::Run(const Tensors& tensors, std::span<std::byte> workspace,
                       Stream& stream) const {
  static constexpr std::array<int, 11> kNeeded = {kA, kB, kC,       kAlpha,   kBeta, kM,
                                                  kN, kK, kAScales, kBScales, kD};
  MOE_ASSIGN_OR_RETURN(const Sizes sizes, Check(tensors, kNeeded, workspace));
  return Queue(forward_, tensors, sizes, workspace, stream);
}

Status DirectGemm::Backward(Tensors tensors, std::span<std::byte> workspace, Stream& stream) const {
  static constexpr std::array<int, 10> kNeeded = {kA, kB, kAlpha,   kBeta,    kM,
                                                  kN, kK, kAScales, kBScales, kGradD};
  MOE_REQUIRE(!gradients_.empty(), "the product was not made to train");
  tensors[kC] = tensors[kD] = {};
  MOE_ASSIGN_OR_RETURN(const Sizes sizes, Check(tensors, kNeeded, workspace));
  for (size_t index = 0; index < gradients_.size(); ++index) {
    if (!tensors[kGradA + index].present()) continue;
    MOE_RETURN_IF_ERROR(Queue(gradients_[index], tensors, sizes, workspace, stream));
  }
  return OkStatus();
}

}  // namespace moe
