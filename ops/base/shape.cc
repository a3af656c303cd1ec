#include "ops/base/shape.h"

#include <ostream>

namespace moe {
namespace {

constexpr std::array<std::string_view, kSymbolCount> kSymbolNames = {
    "",       "tokens", "sequences", "outputs", "pages",  "table_entries", "capacity", "chunk0",
    "chunk1", "chunk2", "chunk3",    "chunk4",  "chunk5", "chunk6",        "chunk7"};

std::ostream& Print(std::ostream& out, const Dims& dims, Symbol symbol) {
  out << '[';
  for (int axis = 0; axis < dims.rank(); ++axis) {
    if (axis > 0) {
      out << ", " << dims[axis];
    } else if (symbol == Symbol::kNone) {
      out << dims[0];
    } else {
      if (dims[0] != 1) out << dims[0] << '*';
      out << NameOf(symbol);
    }
  }
  return out << ']';
}

}  // namespace

std::string_view NameOf(Symbol symbol) { return kSymbolNames[static_cast<size_t>(symbol)]; }

std::optional<Symbol> ParseSymbol(std::string_view name) {
  const auto* found = std::ranges::find(kSymbolNames, name);
  if (found == kSymbolNames.end()) return std::nullopt;
  return static_cast<Symbol>(found - kSymbolNames.begin());
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  return Print(out, dims, Symbol::kNone);
}

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  return Print(out << type.dtype, type.dims, type.symbol);
}

}  // namespace moe
