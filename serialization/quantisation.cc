#include "serialization/quantisation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <vector>

#include "graph/passes/fp8.h"
#include "ops/base/arithmetic.h"
#include "ops/base/fp8.h"
#include "ops/defs/fp8/scaling.h"
#include "ops/defs/packed/ops.h"
#include "serialization/moe_layout.h"
#include "serialization/moe_reader.h"
#include "serialization/packed.h"
#include "serialization/read_run.h"

namespace moe {
namespace {

float E4m3ScaleOf(float largest_magnitude) { return ScaleOf(largest_magnitude, DType::kE4M3); }

void EncodeE4m3(std::span<const float> values, float scale, std::byte* codes) {
  const float reciprocal = ReciprocalOf(scale);
  for (const float value : values) *codes++ = std::byte{CodeOf(value, reciprocal, DType::kE4M3)};
}

void DecodeE4m3(const std::byte* codes, float scale, std::span<float> values) {
  static constexpr std::array<float, 256> kValues = [] {
    std::array<float, 256> table{};
    for (int code = 0; code < table.size(); ++code) table[code] = Fp8ToFloat(code, DType::kE4M3);
    return table;
  }();
  for (float& value : values) value = kValues[std::to_integer<size_t>(*codes++)] * scale;
}

constexpr std::array kSchemes = {
    Scheme{"fp8", DType::kE4M3, kScaleBlock, kScaleBlock},
    Scheme{"int8", DType::kU8, 1, kPackedGroup, Packing::kInt8},
    Scheme{"int4", DType::kU8, 1, kPackedGroup, Packing::kInt4},
    Scheme{"mxfp4", DType::kU8, 1, kPackedGroup, Packing::kMxfp4},
};

// A tensor as a stack of bands, each a row of blocks of one of its matrices.
class Bands {
 public:
  Bands(const Scheme& scheme, const Dims& dims)
      : height_(scheme.block_rows),
        width_(scheme.block_columns),
        rows_(dims[dims.rank() - 2]),
        columns_(dims[dims.rank() - 1]),
        per_matrix_(CeilDiv(rows_, height_)) {}

  int64_t blocks() const { return CeilDiv(columns_, width_); }  // Of one band.
  int64_t BandOf(int64_t element) const {
    const int64_t row = element / columns_;
    return row / rows_ * per_matrix_ + row % rows_ / height_;
  }
  // Its first element.
  int64_t StartOf(int64_t band) const {
    return (band / per_matrix_ * rows_ + band % per_matrix_ * height_) * columns_;
  }

  // Cuts the `count` elements from `first` on into runs within a block. Calls
  // visit(offset, length, block), where the offset counts from `first`, and the block from the
  // start of its band.
  template <typename Visit>
  void ForEachRun(int64_t first, int64_t count, const Visit& visit) const {
    const int64_t first_band = BandOf(first);
    for (int64_t done = 0; done < count;) {
      const int64_t first_block = (BandOf(first + done) - first_band) * blocks();
      int64_t column = (first + done) % columns_;
      for (int64_t block = column / width_; column < columns_ && done < count; ++block) {
        const int64_t end = std::min((block + 1) * width_, columns_);
        const int64_t length = std::min(end - column, count - done);
        visit(done, length, first_block + block);
        done += length;
        column = end;
      }
    }
  }

 private:
  int64_t height_, width_, rows_, columns_, per_matrix_;
};

Status WidenRun(const Quantised& tensor, int64_t first, std::span<std::byte> elements) {
  const Bands bands(tensor.scheme, tensor.dims);
  const int64_t count = std::ssize(elements) / SizeOf(DType::kBF16);
  const int64_t begin = bands.BandOf(first) * bands.blocks();
  const int64_t end = (bands.BandOf(first + count - 1) + 1) * bands.blocks();
  MOE_ASSIGN_OR_RETURN(const auto scales,
                       ReadRun<float>(tensor.scales, begin, end - begin, DType::kF32));
  MOE_ASSIGN_OR_RETURN(const auto codes,
                       ReadRun<std::byte>(tensor.codes, first, count, tensor.scheme.codes));
  std::vector<float> values(count);
  bands.ForEachRun(first, count, [&](int64_t offset, int64_t length, int64_t block) {
    DecodeE4m3(&codes[offset], scales[block], std::span(values).subspan(offset, length));
  });
  Convert(DType::kF32, values.data(), DType::kBF16, elements.data(), count);
  return OkStatus();
}

// Of the finite values. Magnitudes order as their bits do, and integers vectorise.
float LargestFiniteMagnitude(std::span<const float> values) {
  constexpr int32_t kInfinity = 0x7F800000;
  int32_t largest = 0;
  for (const float value : values) {
    const int32_t bits = std::bit_cast<int32_t>(value) & 0x7FFFFFFF;
    largest = std::max(largest, bits < kInfinity ? bits : 0);
  }
  return std::bit_cast<float>(largest);
}

// Makes the codes and the scales of a tensor on demand. It keeps nothing between calls, so ranks
// may share it, and each band is read once for its codes and once for its scales.
class BandEncoder {
 public:
  BandEncoder(const Scheme& scheme, const Dims& dims, StoredTensor source)
      : bands_(scheme, dims), source_(std::move(source)) {}

  Status Codes(int64_t first, std::span<std::byte> codes) const {
    for (int64_t index = bands_.BandOf(first); !codes.empty(); ++index) {
      MOE_ASSIGN_OR_RETURN(const Band band, ReadBand(index));
      const auto values = std::span(band.values).subspan(first - bands_.StartOf(index));
      const int64_t count = std::min(std::ssize(values), std::ssize(codes));
      bands_.ForEachRun(first, count, [&](int64_t offset, int64_t length, int64_t block) {
        EncodeE4m3(values.subspan(offset, length), band.scales[block], &codes[offset]);
      });
      first += count;
      codes = codes.subspan(count);
    }
    return OkStatus();
  }

  Status Scales(int64_t first, std::span<std::byte> scales) const {
    int64_t skipped = first % bands_.blocks();
    for (int64_t index = first / bands_.blocks(); !scales.empty(); ++index) {
      MOE_ASSIGN_OR_RETURN(const Band band, ReadBand(index));
      const auto rest = std::as_bytes(std::span(band.scales).subspan(std::exchange(skipped, 0)));
      const size_t bytes = std::min(rest.size(), scales.size());
      std::memcpy(scales.data(), rest.data(), bytes);
      scales = scales.subspan(bytes);
    }
    return OkStatus();
  }

 private:
  struct Band {
    std::vector<float> values;
    std::vector<float> scales;
  };

  StatusOr<Band> ReadBand(int64_t index) const {
    const int64_t first = bands_.StartOf(index);
    const int64_t count = bands_.StartOf(index + 1) - first;
    Band band{.scales = std::vector<float>(bands_.blocks())};
    MOE_ASSIGN_OR_RETURN(band.values, ReadRun<float>(source_, first, count, DType::kF32));
    bands_.ForEachRun(first, count, [&](int64_t offset, int64_t length, int64_t block) {
      const float largest = LargestFiniteMagnitude(std::span(band.values).subspan(offset, length));
      band.scales[block] = std::max(band.scales[block], largest);
    });
    std::ranges::transform(band.scales, band.scales.begin(), E4m3ScaleOf);
    return band;
  }

  Bands bands_;
  StoredTensor source_;
};

StoredTensor QuantiseTensor(const Scheme& scheme, const Dims& dims, StoredTensor source) {
  if (scheme.packing) return TensorOf(PackTensor(scheme, dims, source));
  const auto encoder = std::make_shared<const BandEncoder>(scheme, dims, std::move(source));
  const Piece codes{.dtype = scheme.codes,
                    .make = std::bind_front(&BandEncoder::Codes, encoder),
                    .count = dims.Count()};
  const Piece scales{.dtype = DType::kF32,
                     .make = std::bind_front(&BandEncoder::Scales, encoder),
                     .count = scheme.ScaleDims(dims).Count()};
  return TensorOf({scheme, dims, {{codes}}, {{scales}}});
}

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
    return (shared->scheme.packing ? WidenPacked : WidenRun)(*shared, first, elements);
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
    tensor = QuantiseTensor(*scheme, weights.type.dims, tensor);
  }
  MOE_RETURN_IF_ERROR(VerifyHashes(replaced, progress));
  checkpoint.state.clear();
  std::erase_if(checkpoint.metadata,
                [](const auto& item) { return item.first.starts_with("training."); });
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
