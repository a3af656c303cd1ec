#pragma once

// A .moe file is a header, a FlatBuffer called the catalogue (moe.fbs), and a data section. Zeros
// pad the catalogue and each range of data to kMoeAlignment.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "ops/base/arithmetic.h"

namespace moe {

static_assert(std::endian::native == std::endian::little, "files are mapped as they are stored");

// As PNG's, it does not survive a transfer that treats the file as text.
inline constexpr std::string_view kMoeMagic = "\x89MOE\r\n\x1A\n";
inline constexpr uint64_t kMoeVersion = 1;
inline constexpr int64_t kMoeAlignment = 256;
// The features of a file in which any tensor is FP8, and in which any is packed.
inline constexpr std::string_view kQuantisedFeature = "quantised_tensors";
inline constexpr std::string_view kPackedFeature = "packed_tensors";

inline constexpr int64_t kMaxCatalogueBytes = int64_t{64} << 20;
inline constexpr int64_t kMaxCatalogueTables = int64_t{1} << 20;
inline constexpr int64_t kMaxStoredValues = int64_t{1} << 17;
inline constexpr int64_t kMaxStoredNodes = int64_t{1} << 16;
inline constexpr int64_t kMaxStoredState = int64_t{1} << 18;
inline constexpr int64_t kMaxBlobs = 256;
inline constexpr int64_t kMaxBlobBytes = int64_t{128} << 20;
// A tensor up to this size has its hash checked at every open.
inline constexpr int64_t kSmallTensorBytes = int64_t{256} << 10;

struct MoeHeader {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t catalogue_bytes;
  uint64_t file_bytes;
  uint64_t checksum;  // Of the fields above and the catalogue.
};
static_assert(sizeof(MoeHeader) == 40);

constexpr int64_t DataSectionStart(int64_t catalogue_bytes) {
  return RoundUp(int64_t{sizeof(MoeHeader)} + catalogue_bytes, kMoeAlignment);
}

uint64_t ChecksumOf(const MoeHeader& header, std::span<const std::byte> catalogue);

}  // namespace moe
