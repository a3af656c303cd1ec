#include "ops/select/probe/operand.h"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "ops/base/cat.h"
#include "ops/defs/sampling.h"

namespace moe::probe {
namespace {

void RequireCount(const Dims& dims, int64_t count) {
  if (dims.Count() != count) throw std::invalid_argument(Cat(count, " values for ", dims));
}

}  // namespace

void Operand::Encode(DType dtype, std::byte* target) const {
  if (IsFloat(dtype)) {
    RequireCount(dims, std::ssize(floats));
    Convert(DType::kF32, floats.data(), dtype, target, dims.Count());
  } else {
    RequireCount(dims, std::ssize(ints));
    Convert(DType::kI32, ints.data(), dtype, target, dims.Count());
  }
}

Operand Operand::Decode(const Dims& dims, DType dtype, const std::byte* source) {
  Operand operand{dims};
  if (IsFloat(dtype)) {
    operand.floats.resize(dims.Count());
    Convert(dtype, source, DType::kF32, operand.floats.data(), dims.Count());
  } else {
    operand.ints.resize(dims.Count());
    Convert(dtype, source, DType::kI32, operand.ints.data(), dims.Count());
  }
  return operand;
}

Operand Floats(const Dims& dims, std::vector<float> values) {
  RequireCount(dims, std::ssize(values));
  return {.dims = dims, .floats = std::move(values)};
}

Operand Ints(const Dims& dims, std::vector<int32_t> values) {
  RequireCount(dims, std::ssize(values));
  return {.dims = dims, .ints = std::move(values)};
}

Operand Filled(const Dims& dims, float value) {
  return Floats(dims, std::vector<float>(dims.Count(), value));
}

Operand By(Symbol symbol, Operand operand, int64_t per_count) {
  operand.symbol = symbol;
  operand.per_count = per_count;
  return operand;
}

Operand ByToken(Operand operand, int64_t per_token) {
  return By(Symbol::kTokens, std::move(operand), per_token);
}

uint64_t Random::Next() { return MixBits(state_ += 0x9E3779B97F4A7C15); }

int32_t Random::Below(int64_t bound) { return static_cast<int32_t>(Next() % bound); }

Operand Random::Values(const Dims& dims, float deviation, float mean) {
  std::vector<float> values(dims.Count());
  for (float& value : values) {
    // The sum of three uniform numbers of [0, 2) has mean 3 and variance 1.
    constexpr uint64_t kMask = (1 << 21) - 1;
    const uint64_t bits = Next();
    const auto sum = static_cast<int>((bits & kMask) + (bits >> 21 & kMask) + (bits >> 42 & kMask));
    value = (static_cast<float>(sum) * 0x1p-20F - 3) * deviation + mean;
  }
  return Floats(dims, std::move(values));
}

Operand Random::Weights(const Dims& dims) {
  return Values(dims, 1 / std::sqrt(static_cast<float>(dims[dims.rank() - 1])));
}

Operand Random::Indices(const Dims& dims, int64_t bound) {
  std::vector<int32_t> values(dims.Count());
  for (int32_t& value : values) value = Below(bound);
  return Ints(dims, std::move(values));
}

std::vector<int32_t> Random::Permutation(int64_t size) {
  std::vector<int32_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = size - 1; i > 0; --i) std::swap(order[i], order[Below(i + 1)]);
  return order;
}

}  // namespace moe::probe
