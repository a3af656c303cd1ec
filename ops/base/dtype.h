#pragma once

#include <bit>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

namespace moe {

// kU8 is bytes of codes or scales, whose meaning a quantisation scheme gives.
enum class DType : uint8_t { kF32, kBF16, kF16, kI32, kI64, kE4M3, kE5M2, kU8 };
inline constexpr int kDTypeCount = 8;

constexpr bool IsFp8(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE5M2; }

constexpr int64_t SizeOf(DType dtype) {
  if (IsFp8(dtype) || dtype == DType::kU8) return 1;
  if (dtype == DType::kBF16 || dtype == DType::kF16) return 2;
  return dtype == DType::kI64 ? 8 : 4;
}

constexpr bool IsFloat(DType dtype) {
  return dtype != DType::kI32 && dtype != DType::kI64 && dtype != DType::kU8;
}

// "f32", "bf16", "f16", "i32", "i64", "e4m3", "e5m2", "u8"
std::string_view NameOf(DType dtype);
std::optional<DType> ParseDType(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

constexpr float Bf16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest even, and keeps a NaN a NaN.
constexpr uint16_t FloatToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// Converts `count` elements in host memory, between float types or between the others. Neither
// side needs any alignment. Narrowing to an integer or to FP8 saturates.
void Convert(DType from, const void* source, DType to, void* target, int64_t count);

}  // namespace moe
