#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ops/base/dtype.h"
#include "ops/base/status.h"

namespace moe {

// How the operands of products in FP8 are scaled. The numbers are those of moe_fp8_recipe.
enum class Fp8Recipe : uint8_t {
  kNone,
  kCurrent,  // For each expert, by the operand's largest magnitude, its amax.
  kDelayed,  // For each expert, by the largest amax of the last updates.
  kBlock,
};
inline constexpr std::array kFp8RecipeNames = {"none", "current", "delayed", "block"};

constexpr std::string_view NameOf(Fp8Recipe recipe) {
  return kFp8RecipeNames[static_cast<size_t>(recipe)];
}

inline StatusOr<Fp8Recipe> ToFp8Recipe(int64_t number) {
  MOE_REQUIRE(number >= 0 && number < std::ssize(kFp8RecipeNames), "fp8 is ", number,
              ", expected a moe_fp8_recipe");
  return static_cast<Fp8Recipe>(number);
}

// All else is E4M3. One scale for all of an expert's gradients needs the wider range.
constexpr DType GradientFormat(Fp8Recipe recipe) {
  return recipe == Fp8Recipe::kBlock ? DType::kE4M3 : DType::kE5M2;
}

}  // namespace moe
