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

// The compiler would make branches of the clamps, so they are written on its vectors.
constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

Floats LanesAt(Group group, int first) {
  Floats lanes;
  std::memcpy(&lanes, &group[first], sizeof(lanes));
  return lanes;
}

float Sum(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }

Floats Clamped(Floats x, float lowest, float highest) {
  const Floats low = Floats{} + lowest, high = Floats{} + highest;
  x = x > low ? x : low;
  return x < high ? x : high;
}

// Ties go to the even one.
Floats NearestInteger(Floats x, float lowest, float highest) {
  return Clamped(x, lowest, highest) + 0x1.8p23F - 0x1.8p23F;
}

// E2M1's step is a half up to 2, one up to 4, and then two. Ties go to the even code.
Floats NearestE2m1(Floats x) {
  const Ints sign = std::bit_cast<Ints>(x) & INT32_MIN;
  const Floats magnitude = Clamped(std::bit_cast<Floats>(std::bit_cast<Ints>(x) ^ sign), 0, 6);
  const Ints binade = std::bit_cast<Ints>(Clamped(magnitude, 1, 6)) & kInfinityBits;
  const Floats shift = std::bit_cast<Floats>(binade) * 0x1.8p22F;
  return std::bit_cast<Floats>(std::bit_cast<Ints>(magnitude + shift - shift) | sign);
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
    Floats products{}, squares{};
    for (int first = 0; first < kPackedGroup; first += kLanes) {
      const Floats x = LanesAt(group, first) * reciprocal, q = nearest(x);
      products += x * q;
      squares += q * q;
    }
    xq = Sum(products);
    qq = Sum(squares);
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
    const Fit fit(group, -place / extreme, [](Floats x) { return NearestInteger(x, -8, 7); });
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
  const Fit fine(group, reciprocal, [](Floats x) { return NearestE2m1(x); });
  const Fit coarse(group, reciprocal / 2, [](Floats x) { return NearestE2m1(x); });
  return exponent + (4 * (coarse.qq - 2 * coarse.xq) < fine.qq - 2 * fine.xq ? 1 : 0);
}

float ScaleAt(Packing packing, const std::byte* scales, size_t index) {
  return std::bit_cast<float>(
      BitsOfScale(packing, reinterpret_cast<const uint8_t*>(scales), static_cast<int64_t>(index)));
}

Ints NearestCodes(Packing packing, Floats x) {
  if (packing == Packing::kInt8) return __builtin_convertvector(NearestInteger(x, -127, 127), Ints);
  if (packing == Packing::kInt4) return __builtin_convertvector(NearestInteger(x, -8, 7), Ints) + 8;
  // From 1 on, the code is the low bits of an f32's exponent and the first of its fraction.
  const Ints bits = std::bit_cast<Ints>(NearestE2m1(x)), top = bits >> 22 & 0x1FF;
  const Ints magnitude = top > 252 ? top - 252 : (top == 252) & 1;
  return (bits >> 28 & 8) | magnitude;
}

void PackGroup(Packing packing, Group group, float scale, std::byte* target) {
  const bool usual = std::isfinite(scale) && scale != 0;
  std::array<int32_t, kPackedGroup> codes;
  for (int first = 0; first < kPackedGroup; first += kLanes) {
    const Ints some = NearestCodes(packing, usual ? LanesAt(group, first) * (1 / scale) : Floats{});
    std::memcpy(&codes[first], &some, sizeof(some));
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
