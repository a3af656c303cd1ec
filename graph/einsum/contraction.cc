#include "graph/einsum/contraction.h"

#include "graph/validate.h"
#include "ops/defs/einsum/ops.h"

namespace moe::einsum {
namespace {

Symbol SymbolOfAxis(const TensorType& type, size_t axis) {
  return axis == 0 ? type.symbol : Symbol::kNone;
}

std::string ExtentAsText(const TensorType& type, size_t axis) {
  const int64_t extent = type.dims[static_cast<int>(axis)];
  const Symbol symbol = SymbolOfAxis(type, axis);
  if (symbol == Symbol::kNone) return Cat(extent);
  return Cat(extent == 1 ? "" : Cat(extent, "*"), NameOf(symbol));
}

}  // namespace

StatusOr<Contraction> Contraction::Of(std::string_view equation, const TensorType& a,
                                      const TensorType& b) {
  Contraction c;
  MOE_ASSIGN_OR_RETURN(c.equation_, Equation::Parse(equation));
  const Equation& e = c.equation_;
  MOE_RETURN_IF_ERROR(c.Bind("a", e.a, a));
  MOE_RETURN_IF_ERROR(c.Bind("b", e.b, b));
  for (const char label : Among(e.a, e.b)) {
    const std::string in_a = ExtentAsText(a, e.a.find(label));
    const std::string in_b = ExtentAsText(b, e.b.find(label));
    MOE_REQUIRE(in_a == in_b, "the label ", label, " is ", in_a, " in a but ", in_b, " in b");
  }
  if (c.open_.size() > 1 || (c.IsOpen(e.d) && e.d[0] != c.open_[0])) {
    return Unsupported("the result ", e.d, " is open in ", c.open_,
                       ", but only its first axis can be");
  }
  if (c.IsOpen(c.Batch())) {
    return Unsupported("the label ", c.open_, " is open, so it cannot be in all three terms");
  }
  MOE_RETURN_IF_ERROR(Within("the result", ValidateType(c.TypeOf(e.d))));
  if (const int64_t groups = c.CountOf(c.Batch()); groups > matmul::kMaxGroups) {
    return Unsupported("the batch labels ", c.Batch(), " make ", groups,
                       " groups, expected at most ", matmul::kMaxGroups);
  }
  return c;
}

Status Contraction::Bind(std::string_view name, std::string_view labels, const TensorType& type) {
  MOE_RETURN_IF_ERROR(Within(name, ValidateType(type)));
  MOE_REQUIRE(IsFloat(type.dtype), name, " is ", type, ", expected floats");
  MOE_REQUIRE(type.dims.rank() == std::ssize(labels), name, " is ", type,
              ", expected an axis for each of the labels ", labels);
  for (int axis = 0; axis < type.dims.rank(); ++axis) {
    if (!extents_.emplace(labels[axis], type.dims[axis]).second) continue;
    if (SymbolOfAxis(type, axis) != Symbol::kNone) {
      open_ += labels[axis];
      symbol_ = type.symbol;
    } else if (type.dims[axis] == 1) {
      ones_ += labels[axis];
    }
  }
  return OkStatus();
}

int64_t Contraction::CountOf(std::string_view labels) const {
  int64_t count = 1;
  for (const char label : labels) count *= extents_.at(label);
  return count;
}

TensorType Contraction::TypeOf(std::string_view labels, DType dtype) const {
  if (labels.empty()) return {dtype, {1}};
  std::vector<int64_t> extents;
  for (const char label : Among(open_, labels) + Without(labels, open_)) {
    extents.push_back(extents_.at(label));
  }
  return {dtype, Dims(extents), IsOpen(labels) ? symbol_ : Symbol::kNone};
}

bool Contraction::LieAlike(std::string_view first, std::string_view second) const {
  return Without(first, ones_) == Without(second, ones_);
}

Attributes Contraction::Permuting(std::string_view from, std::string_view to) const {
  std::vector<int64_t> view, order;
  for (const char label : from) {
    view.push_back(IsOpen({&label, 1}) ? kOpenExtent : extents_.at(label));
  }
  for (const char label : to) order.push_back(static_cast<int64_t>(from.find(label)));
  const Dims shape = TypeOf(to).dims;
  return {{"view", view},
          {"order", order},
          {"shape", std::vector<int64_t>(shape.begin(), shape.end())}};
}

}  // namespace moe::einsum
