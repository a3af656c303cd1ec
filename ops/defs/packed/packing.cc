#include "ops/defs/packed/packing.h"

#include "ops/base/attributes.h"

namespace moe {

std::string_view NameOf(Packing packing) {
  if (packing == Packing::kMxfp4) return "mxfp4";
  return packing == Packing::kInt8 ? "int8" : "int4";
}

std::optional<Packing> ParsePacking(std::string_view name) {
  for (const Packing packing : kPackings) {
    if (NameOf(packing) == name) return packing;
  }
  return std::nullopt;
}

Packing PackingOf(const Attributes& attributes) {
  return ParsePacking(attributes.String("scheme")).value_or(Packing::kInt8);
}

}  // namespace moe
