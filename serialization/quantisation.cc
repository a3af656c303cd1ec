#include "serialization/quantisation.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "graph/passes/fp8.h"
#include "ops/base/arithmetic.h"
#include "ops/defs/fp8/scaling.h"
#include "ops/defs/packed/ops.h"
#include "serialization/fp8.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/packed.h"

namespace moe {
namespace {

constexpr std::array kSchemes = {
    Scheme{"fp8", DType::kE4M3, kScaleBlock, kScaleBlock},
    Scheme{"int8", DType::kU8, 1, kPackedGroup, Packing::kInt8},
    Scheme{"int4", DType::kU8, 1, kPackedGroup, Packing::kInt4},
    Scheme{"mxfp4", DType::kU8, 1, kPackedGroup, Packing::kMxfp4},
};

}  // namespace

std::string_view Scheme::feature() const { return packing ? kPackedFeature : kQuantisedFeature; }

Dims Scheme::BlockShape(const Dims& dims) const {
  Dims block = dims;
  for (int axis = 0; axis < dims.rank(); ++axis) block[axis] = 1;
  block[dims.rank() - 2] = block_rows;
  block[dims.rank() - 1] = block_columns;
  return block;
}

Dims Scheme::CodeDims(const Dims& dims) const {
  return packing ? defs::PackedTypesOf(*packing, dims).codes.dims : dims;
}

Dims Scheme::ScaleDims(const Dims& dims) const {
  Dims counts = BlockShape(dims);
  for (int axis = 0; axis < dims.rank(); ++axis) counts[axis] = CeilDiv(dims[axis], counts[axis]);
  return counts;
}

const Scheme* FindScheme(std::string_view name) {
  const auto* found = std::ranges::find(kSchemes, name, &Scheme::name);
  return found == kSchemes.end() ? nullptr : found;
}

StatusOr<const Scheme*> SchemeNamed(std::string_view name) {
  if (const Scheme* scheme = FindScheme(name)) return scheme;
  std::string known;
  for (const Scheme& scheme : kSchemes) known += Cat(known.empty() ? "" : ", ", scheme.name);
  return Unsupported("there is no quantisation ", Quoted(name), ", only ", known);
}

StoredTensor TensorOf(Quantised quantised) {
  const auto shared = std::make_shared<const Quantised>(std::move(quantised));
  const auto widen = [shared](int64_t first, std::span<std::byte> elements) {
    return (shared->scheme.packing ? WidenPacked : WidenFp8)(*shared, first, elements);
  };
  return {.pieces = {{.dtype = DType::kBF16, .make = widen, .count = shared->dims.Count()}},
          .quantised = shared};
}

StatusOr<Checkpoint> QuantiseExperts(Checkpoint checkpoint, std::string_view name,
                                     const Progress& progress) {
  MOE_ASSIGN_OR_RETURN(const Scheme* scheme, SchemeNamed(name));
  const std::vector<ValueId> experts = QuantisableWeights(checkpoint.graph);
  MOE_REQUIRE(!experts.empty(), "the model has no routed experts, so there is nothing to quantise");
  const auto is_biased = [](const Node& node) {
    return node.Is("grouped_gemm") && node.inputs[3] != kAbsent;
  };
  if (!scheme->packing && std::ranges::any_of(checkpoint.graph.nodes, is_biased)) {
    return Unsupported("experts with biases cannot be FP8; choose int8, int4 or mxfp4");
  }

  Checkpoint replaced{.graph = checkpoint.graph};
  for (const ValueId id : experts) {
    const Value& weights = checkpoint.graph.values[id];
    StoredTensor& tensor = checkpoint.tensors.at(weights.name);
    if (tensor.quantised && tensor.quantised->scheme.name == name) continue;
    if (scheme->packing) {
      MOE_RETURN_IF_ERROR(
          Within(weights.name, defs::RequirePackable(*scheme->packing, weights.type.dims)));
    }
    replaced.tensors[weights.name] = tensor;
    const auto quantise = scheme->packing ? PackTensor : EncodeFp8Tensor;
    tensor = TensorOf(quantise(*scheme, weights.type.dims, tensor));
  }
  MOE_RETURN_IF_ERROR(VerifyHashes(replaced, progress));
  checkpoint.state.clear();
  checkpoint.metadata.EraseStartingWith("training.");
  return checkpoint;
}

Checkpoint Widened(Checkpoint checkpoint) {
  for (auto& [name, tensor] : checkpoint.tensors) tensor.quantised = nullptr;
  return checkpoint;
}

Status VerifyQuantised(const Checkpoint& checkpoint) {
  Checkpoint quantised{.graph = checkpoint.graph, .tensors = checkpoint.tensors};
  std::erase_if(quantised.tensors, [](const auto& named) { return !named.second.quantised; });
  return VerifyHashes(quantised);
}

}  // namespace moe
