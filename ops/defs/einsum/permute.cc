// Reads x as a row-major tensor of the extents `view`, and writes it with axis order[i] as its axis
// i. The result has x's type of element, and holds those in a tensor of the shape `shape`.
//
// If x is open, so is the result, and one extent of the view is -1: whatever x's live elements
// fill. That axis may move anywhere, since the result is then packed to the live size. Its rows are
// only storage, as grouped_matmul's are.

#include <algorithm>
#include <ranges>

#include "ops/defs/einsum/ops.h"
#include "ops/defs/emitter.h"
#include "ops/defs/rules.h"

namespace moe {
namespace {

// What is left of `count` when it is divided by all fixed extents, or 0 if one does not divide it.
int64_t LeftByExtents(int64_t count, const std::vector<int64_t>& extents) {
  for (const int64_t extent : extents) {
    if (extent == einsum::kOpenExtent) continue;
    if (extent < 1 || count % extent != 0) return 0;
    count /= extent;
  }
  return count;
}

OutputTypes InferPermute(const Signature& op) {
  const TensorType& x = op[0];
  MOE_REQUIRE(IsFloat(x.dtype) && !IsFp8(x.dtype), "x is ", x, ", expected f32, f16 or bf16");
  const std::vector<int64_t> view = op.attributes.Ints("view"), order = op.attributes.Ints("order"),
                             shape = op.attributes.Ints("shape");
  MOE_REQUIRE(!view.empty() && view.size() <= kMaxRank, "the view has rank ", view.size(),
              ", expected 1 to ", kMaxRank);
  const bool open = x.symbol != Symbol::kNone;
  const int64_t left = LeftByExtents(x.dims.Count(), view);
  MOE_REQUIRE(std::ranges::count(view, einsum::kOpenExtent) == (open ? 1 : 0) &&
                  (open ? left >= 1 : left == 1),
              "the view is ", ToText(view), ", which is not one of ", x);
  MOE_REQUIRE(
      order.size() == view.size() &&
          std::ranges::is_permutation(order, std::views::iota(int64_t{0}, std::ssize(view))),
      "the order does not name each of the view's ", view.size(), " axes once");
  MOE_REQUIRE(!shape.empty() && shape.size() <= kMaxRank && std::ranges::min(shape) >= 1 &&
                  LeftByExtents(x.dims.Count(), shape) == 1,
              "the shape does not have the elements of ", x, " in 1 to ", kMaxRank, " axes");
  return {{TensorType{x.dtype, Dims(shape), x.symbol}}};
}

Status PermuteGradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const std::vector<int64_t> view = attributes.Ints("view"), order = attributes.Ints("order");
  std::vector<int64_t> permuted(view.size()), back(view.size());
  for (int64_t axis = 0; axis < std::ssize(view); ++axis) {
    permuted[axis] = view[order[axis]];
    back[order[axis]] = axis;
  }
  const Dims dims = emit.DimsOf(in[0]);
  emit.Contribute(in[0], emit.Apply(einsum::kPermute, {emit.GradientOf(out[0])},
                                    {{"view", permuted},
                                     {"order", back},
                                     {"shape", std::vector<int64_t>(dims.begin(), dims.end())}}));
  return OkStatus();
}

}  // namespace

einsum::Permutation einsum::PermutationOf(const Attributes& attributes) {
  using Length = Permutation::Length;
  const std::vector<int64_t> view = attributes.Ints("view"), order = attributes.Ints("order");
  std::vector<Permutation::Axis> given(view.size());
  Length stride;
  for (size_t axis = view.size(); axis-- > 0;) {
    given[axis] = {view[axis] == kOpenExtent ? Length{1, true} : Length{view[axis]}, stride};
    stride = stride * given[axis].extent;
  }

  Permutation permutation{.elements = stride.value};
  int first = kMaxRank;
  stride = {};
  for (const int64_t index : std::views::reverse(order)) {
    const Permutation::Axis& axis = given[index];
    if (axis.extent == Length{}) continue;
    Permutation::Axis* const inner = first < kMaxRank ? &permutation.axes[first] : nullptr;
    if (inner != nullptr && axis.source == inner->source * inner->extent) {
      inner->extent = inner->extent * axis.extent;
    } else {
      permutation.axes[--first] = {axis.extent, axis.source, stride};
    }
    stride = stride * axis.extent;
  }
  return permutation;
}

OpDef defs::Permute() {
  return {
      .name = einsum::kPermute,
      .inputs = {{"x", Element::kAny, kAnyRank}},
      .outputs = {"y"},
      .attributes = {{"view", std::vector<int64_t>()},
                     {"order", std::vector<int64_t>()},
                     {"shape", std::vector<int64_t>()}},
      .infer = InferPermute,
      .gradient = PermuteGradient,
  };
}

}  // namespace moe
