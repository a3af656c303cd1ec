// The loops here have no branch and a fixed length, so that the compiler vectorises them.

#include "ops/defs/packed/codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace moe {
namespace {

using Group = std::span<const float, kPackedGroup>;

constexpr int32_t kInfinityBits = 0x7F800000;
constexpr uint16_t kNanScale = 0x7FC0;
constexpr uint8_t kInfiniteExponent = 255;
// Below this a scale's reciprocal could overflow, and the group counts as zeros.
constexpr float kLeastMagnitude = 0x1p-100F;

Group GroupOf(std::span<const float> values, size_t index) {
  return values.subspan(index * kPackedGroup).first<kPackedGroup>();
}

// To nearest even, for magnitudes below 2^22.
float Rounded(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

float NearestInteger(float x, float lowest, float highest) {
  return Rounded(std::min(std::max(x, lowest), highest));
}

// E2M1's step is a half up to 2, one up to 4, and then two. Ties go to the even code.
float NearestE2m1(float x) {
  const float magnitude = std::min(std::abs(x), 6.F);
  const auto binade = std::bit_cast<int32_t>(std::max(magnitude, 1.F)) & kInfinityBits;
  const float shift = std::bit_cast<float>(binade) * 0x1.8p22F;
  return std::copysign(magnitude + shift - shift, x);
}

// Magnitudes order as their bits do, with a NaN above all.
float LargestMagnitude(Group group) {
  int32_t largest = 0;
  for (const float x : group) largest = std::max(largest, std::bit_cast<int32_t>(x) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

// The least-squares fit of a group x by a multiple of its codes' values q.
struct Fit {
  float xq = 0, qq = 0;

  template <typename Nearest>
  Fit(Group group, float reciprocal, Nearest nearest) {
    constexpr int kLanes = 4;
    std::array<float, kPackedGroup> products, squares;
    for (int i = 0; i < kPackedGroup; ++i) {
      const float x = group[i] * reciprocal, q = nearest(x);
      products[i] = x * q;
      squares[i] = q * q;
    }
    std::array<float, kLanes> xqs{}, qqs{};
    for (int first = 0; first < kPackedGroup; first += kLanes) {
      for (int i = 0; i < kLanes; ++i) {
        xqs[i] += products[first + i];
        qqs[i] += squares[first + i];
      }
    }
    xq = (xqs[0] + xqs[2]) + (xqs[1] + xqs[3]);
    qq = (qqs[0] + qqs[2]) + (qqs[1] + qqs[3]);
  }
};

// Rounded up, so that nothing is clipped.
uint16_t Int8Scale(float largest) {
  return (std::bit_cast<uint32_t>(largest / 127) + 0xFFFF) >> 16;
}

// The codes run from -8 to 7, so the scale takes the sign that puts the extreme value near -8.
// Of several places for it, the one wins whose codes, with the scale that suits them best, leave
// the least squared error.
uint16_t Int4Scale(Group group, float largest) {
  const float extreme = std::ranges::count(group, largest) > 0 ? largest : -largest;
  float best = 0, best_gain = 0;
  for (const float place : {8.F, 7.F, 7.35F, 7.7F, 8.3F, 8.6F, 9.F}) {
    const Fit fit(group, -place / extreme, [](float x) { return NearestInteger(x, -8, 7); });
    const float correction = fit.xq / fit.qq / place;
    const float gain = correction * fit.xq / place;
    if (gain > best_gain) {
      best_gain = gain;
      best = -extreme * correction;
    }
  }
  return FloatToBf16(best);
}

// The power of two that puts the largest magnitude between 4 and 8, or twice that if clipping at 6
// would cost more than the coarser steps.
uint8_t Mxfp4Scale(Group group, float largest) {
  const int32_t exponent = (std::bit_cast<int32_t>(largest) >> 23) - 2;
  const float reciprocal = 1 / std::bit_cast<float>(exponent << 23);
  const Fit fine(group, reciprocal, [](float x) { return NearestE2m1(x); });
  const Fit coarse(group, reciprocal / 2, [](float x) { return NearestE2m1(x); });
  return exponent + (4 * (coarse.qq - 2 * coarse.xq) < fine.qq - 2 * fine.xq ? 1 : 0);
}

float ScaleAt(Packing packing, const std::byte* scales, size_t index) {
  return std::bit_cast<float>(
      BitsOfScale(packing, reinterpret_cast<const uint8_t*>(scales), static_cast<int64_t>(index)));
}

int E2m1CodeOf(float value) {
  // From 1 on, the code is the low bits of an f32's exponent and the first of its fraction.
  const auto bits = std::bit_cast<int32_t>(value);
  const int magnitude = std::max(((bits & 0x7FFFFFFF) >> 22) - 252, 0);
  const int half = (bits & 0x7FFFFFFF) == std::bit_cast<int32_t>(0.5F) ? 1 : 0;
  return (bits >> 28 & 8) | (magnitude + half);
}

void PackGroup(Packing packing, Group group, float scale, std::byte* target) {
  std::array<int, kPackedGroup> codes;
  const float reciprocal = 1 / scale;
  if (!std::isfinite(scale) || scale == 0) {
    codes.fill(packing == Packing::kInt4 ? 8 : 0);
  } else if (packing == Packing::kMxfp4) {
    for (int i = 0; i < kPackedGroup; ++i)
      codes[i] = E2m1CodeOf(NearestE2m1(group[i] * reciprocal));
  } else {
    const bool bytes = packing == Packing::kInt8;
    const float lowest = bytes ? -127 : -8, highest = bytes ? 127 : 7;
    for (int i = 0; i < kPackedGroup; ++i) {
      codes[i] = static_cast<int>(NearestInteger(group[i] * reciprocal, lowest, highest)) +
                 (bytes ? 0 : 8);
    }
  }
  if (packing == Packing::kInt8) {
    for (int i = 0; i < kPackedGroup; ++i) target[i] = static_cast<std::byte>(codes[i]);
    return;
  }
  for (size_t i = 0; i < kPackedGroup / 2; ++i) {
    target[i] = static_cast<std::byte>(codes[2 * i] | codes[2 * i + 1] << 4);
  }
}

template <Packing kPacking>
void UnpackAs(const std::byte* codes, const std::byte* scales, std::span<float> values) {
  constexpr int kEach = CodesPerByte(kPacking);
  static constexpr auto kValues = [] {
    std::array<std::array<float, kEach>, 256> table{};
    for (int byte = 0; byte < table.size(); ++byte) {
      const auto code = static_cast<uint8_t>(byte);
      for (int i = 0; i < kEach; ++i) table[byte][i] = ValueOfCode(kPacking, &code, i);
    }
    return table;
  }();
  for (size_t index = 0; index < values.size() / kPackedGroup; ++index) {
    float* const group = &values[index * kPackedGroup];
    for (int i = 0; i < kPackedGroup; i += kEach) {
      std::memcpy(group + i, &kValues[std::to_integer<size_t>(*codes++)], kEach * sizeof(float));
    }
    const float scale = ScaleAt(kPacking, scales, index);
    for (int i = 0; i < kPackedGroup; ++i) group[i] *= scale;
  }
}

}  // namespace

void ChooseScales(Packing packing, std::span<const float> values, std::byte* scales) {
  for (size_t index = 0; index < values.size() / kPackedGroup; ++index) {
    const Group group = GroupOf(values, index);
    const float largest = LargestMagnitude(group);
    const bool finite = std::isfinite(largest), usual = finite && largest >= kLeastMagnitude;
    if (packing == Packing::kMxfp4) {
      const uint8_t other = finite ? 127 : kInfiniteExponent;
      scales[index] = std::byte{usual ? Mxfp4Scale(group, largest) : other};
      continue;
    }
    uint16_t scale = finite ? 0 : kNanScale;
    if (usual) scale = packing == Packing::kInt8 ? Int8Scale(largest) : Int4Scale(group, largest);
    std::memcpy(scales + index * sizeof(scale), &scale, sizeof(scale));
  }
}

void PackCodes(Packing packing, std::span<const float> values, const std::byte* scales,
               std::byte* codes) {
  for (size_t index = 0; index < values.size() / kPackedGroup; ++index) {
    PackGroup(packing, GroupOf(values, index), ScaleAt(packing, scales, index),
              codes + index * GroupBytes(packing));
  }
}

void Unpack(Packing packing, const std::byte* codes, const std::byte* scales,
            std::span<float> values) {
  if (packing == Packing::kInt8) return UnpackAs<Packing::kInt8>(codes, scales, values);
  if (packing == Packing::kInt4) return UnpackAs<Packing::kInt4>(codes, scales, values);
  UnpackAs<Packing::kMxfp4>(codes, scales, values);
}

}  // namespace moe
