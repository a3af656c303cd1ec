#include "serialization/hub/block_fp8.h"

#include <algorithm>
#include <iterator>

namespace moe::hub {
namespace {

const Scheme& OurFp8() { return *FindScheme("fp8"); }

bool HasOurBlocks(const StoredTensor& part, const Dims& whole) {
  if (!part.quantised) return false;
  const Dims& dims = part.quantised->dims;
  const int64_t rows = dims[dims.rank() - 2];
  return part.quantised->scheme.BlockShape(dims) == OurFp8().BlockShape(dims) &&
         (rows == whole[whole.rank() - 2] || rows % OurFp8().block_rows == 0);
}

void AppendPieces(const StoredTensor& part, StoredTensor& whole) {
  std::ranges::copy(part.pieces, std::back_inserter(whole.pieces));
}

}  // namespace

std::optional<Scheme> ReadQuantisation(const Config& config) {
  constexpr std::string_view kSupported =
      "the only quantisations that are supported are fp8 and mxfp4";
  constexpr std::string_view kBlockSize = "weight_block_size";
  if (config.Has("quantization")) config.Refuse("quantization", kSupported);
  if (!config.Has(kQuantisationKey)) return std::nullopt;
  const Config section = config.Section(kQuantisationKey);
  const std::string method = section.String("quant_method", "");
  if (method == "mxfp4") return *FindScheme(method);
  if (method != "fp8") section.Refuse("quant_method", kSupported);
  if (section.String("activation_scheme", "dynamic") != "dynamic") {
    section.Refuse("activation_scheme", "only dynamic is supported");
  }
  if (section.IsNull(kBlockSize)) section.Refuse(kBlockSize, "only block scales are supported");

  Scheme scheme = OurFp8();
  if (!section.Has(kBlockSize)) return scheme;
  const std::vector<int64_t> block = section.Ints(kBlockSize);
  const auto is_extent = [](int64_t extent) { return extent >= 1 && extent <= kMaxExtent; };
  if (block.size() != 2 || !std::ranges::all_of(block, is_extent)) {
    section.Reject(kBlockSize, Cat("two whole numbers from 1 to ", kMaxExtent));
    return std::nullopt;
  }
  scheme.block_rows = block[0];
  scheme.block_columns = block[1];
  return scheme;
}

StatusOr<StoredTensor> PairWithScales(const NamedTensor& codes, const NamedTensor* scales,
                                      const std::optional<Scheme>& scheme) {
  const std::string label = Cat("tensor ", Quoted(codes.name), " is ", codes.dtype);
  MOE_REQUIRE(scheme.has_value(), label, ", but config.json has no ", kQuantisationKey);
  MOE_REQUIRE(codes.dtype == scheme->codes && codes.dims.rank() >= 2, label, codes.dims,
              ", but only ", scheme->codes, " matrices can be quantised");
  MOE_REQUIRE(scales != nullptr, label, ", but ", Quoted(Cat(codes.name, kScalesSuffix)),
              " is missing");
  const Dims blocks = scheme->ScaleDims(codes.dims);
  MOE_REQUIRE(scales->dims == blocks && IsFloat(scales->dtype) && !IsFp8(scales->dtype), "tensor ",
              Quoted(scales->name), " is ", scales->dtype, scales->dims,
              ", but config.json asks for ", blocks, " in bf16, f16 or f32");
  return TensorOf({*scheme,
                   codes.dims,
                   {{{codes.dtype, codes.bytes, /*mapped=*/true}}},
                   {{{scales->dtype, scales->bytes, /*mapped=*/true}}}});
}

StoredTensor JoinParts(std::span<const StoredTensor> parts, const Dims& dims, bool keep_codes) {
  const auto fits = [&](const StoredTensor& part) { return HasOurBlocks(part, dims); };
  if (!keep_codes || !std::ranges::all_of(parts, fits)) {
    StoredTensor widened;
    for (const StoredTensor& part : parts) AppendPieces(part, widened);
    return widened;
  }
  Quantised whole{OurFp8(), dims};
  for (const StoredTensor& part : parts) {
    AppendPieces(part.quantised->codes, whole.codes);
    AppendPieces(part.quantised->scales, whole.scales);
  }
  return TensorOf(std::move(whole));
}

}  // namespace moe::hub
