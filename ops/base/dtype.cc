#include "ops/base/dtype.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <ostream>

#include "ops/base/float16.h"
#include "ops/base/fp8.h"

namespace moe {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames = {"f32", "bf16", "f16",  "i32",
                                                              "i64", "e4m3", "e5m2", "u8"};

template <typename From, typename To, typename Function>
void Map(const void* source, void* target, int64_t count, Function function) {
  for (int64_t i = 0; i < count; ++i) {
    From from;
    std::memcpy(&from, static_cast<const char*>(source) + i * sizeof(From), sizeof(From));
    const To to = function(from);
    std::memcpy(static_cast<char*>(target) + i * sizeof(To), &to, sizeof(To));
  }
}

template <typename From, typename Widen>
void ConvertFloats(const void* source, DType to, void* target, int64_t count, Widen widen) {
  if (to == DType::kF32) {
    Map<From, float>(source, target, count, widen);
  } else if (to == DType::kBF16) {
    Map<From, uint16_t>(source, target, count, [&](From x) { return FloatToBf16(widen(x)); });
  } else if (IsFp8(to)) {
    Map<From, uint8_t>(source, target, count, [&](From x) { return FloatToFp8(widen(x), to); });
  } else {
    Map<From, Float16>(source, target, count,
                       [&](From x) { return static_cast<Float16>(widen(x)); });
  }
}

// Narrowing saturates.
template <typename From>
void ConvertIntegers(const void* source, DType to, void* target, int64_t count) {
  const auto map = [&]<typename To>(To /*type*/) {
    using Limits = std::numeric_limits<To>;
    Map<From, To>(source, target, count, [](From x) {
      return static_cast<To>(std::clamp<int64_t>(x, Limits::min(), Limits::max()));
    });
  };
  if (to == DType::kU8) return map(uint8_t{});
  if (to == DType::kI32) return map(int32_t{});
  map(int64_t{});
}

}  // namespace

std::string_view NameOf(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

std::optional<DType> ParseDType(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << NameOf(dtype); }

void Convert(DType from, const void* source, DType to, void* target, int64_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(target, source, count * SizeOf(from));
    return;
  }
  switch (from) {
    case DType::kF32:
      return ConvertFloats<float>(source, to, target, count, [](float x) { return x; });
    case DType::kBF16:
      return ConvertFloats<uint16_t>(source, to, target, count,
                                     [](uint16_t x) { return Bf16ToFloat(x); });
    case DType::kF16:
      return ConvertFloats<Float16>(source, to, target, count,
                                    [](Float16 x) { return static_cast<float>(x); });
    case DType::kE4M3:
    case DType::kE5M2:
      return ConvertFloats<uint8_t>(source, to, target, count,
                                    [from](uint8_t x) { return Fp8ToFloat(x, from); });
    case DType::kI32:
      return ConvertIntegers<int32_t>(source, to, target, count);
    case DType::kI64:
      return ConvertIntegers<int64_t>(source, to, target, count);
    case DType::kU8:
      return ConvertIntegers<uint8_t>(source, to, target, count);
  }
}

}  // namespace moe
