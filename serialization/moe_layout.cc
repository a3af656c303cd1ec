#include "serialization/moe_layout.h"

#include <xxhash.h>

namespace moe {

uint64_t ChecksumOf(const MoeHeader& header, std::span<const std::byte> catalogue) {
  const uint64_t seed = XXH3_64bits(&header, offsetof(MoeHeader, checksum));
  return XXH3_64bits_withSeed(catalogue.data(), catalogue.size(), seed);
}

}  // namespace moe
