#include "serialization/fp8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <vector>

#include "ops/base/arithmetic.h"
#include "ops/base/fp8.h"
#include "ops/defs/fp8/scaling.h"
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

}  // namespace

Quantised EncodeFp8Tensor(const Scheme& scheme, const Dims& dims, const StoredTensor& source) {
  const auto encoder = std::make_shared<const BandEncoder>(scheme, dims, source);
  const Piece codes{.dtype = scheme.codes,
                    .make = std::bind_front(&BandEncoder::Codes, encoder),
                    .count = dims.Count()};
  const Piece scales{.dtype = DType::kF32,
                     .make = std::bind_front(&BandEncoder::Scales, encoder),
                     .count = scheme.ScaleDims(dims).Count()};
  return {scheme, dims, {{codes}}, {{scales}}};
}

Status WidenFp8(const Quantised& tensor, int64_t first, std::span<std::byte> elements) {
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

}  // namespace moe
