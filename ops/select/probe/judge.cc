#include "ops/select/probe/judge.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "ops/base/cat.h"

namespace moe::probe {
namespace {

// A row that cancels to nearly zero is judged against this share of the typical element instead.
constexpr double kFloorShare = 0.1;

struct RowError {
  double error = 0;
  int64_t column = 0;  // Of the largest difference.
};

double TypicalMagnitude(std::span<const float> values) {
  double sum = 0;
  int64_t count = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    sum += std::abs(value);
    ++count;
  }
  return count > 0 ? sum / count : 0;
}

RowError CompareFloats(std::span<const float> got, std::span<const float> want, double floor) {
  double error_squares = 0, squares = 0, largest_error = 0, largest = floor;
  int64_t column = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(want[i]) || !std::isfinite(got[i])) {
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      return {INFINITY, i};
    }
    const double error = std::abs(double{got[i]} - want[i]);
    if (error > largest_error) {
      largest_error = error;
      column = i;
    }
    error_squares += error * error;
    squares += double{want[i]} * want[i];
    largest = std::max<double>(largest, std::abs(want[i]));
  }
  if (largest_error == 0) return {};
  const double norm = std::sqrt(std::max(squares, floor * floor * want.size()));
  return {std::max(std::sqrt(error_squares) / norm, largest_error / largest), column};
}

RowError CompareInts(std::span<const int32_t> got, std::span<const int32_t> want) {
  const auto differs = std::ranges::mismatch(got, want).in1;
  return differs == got.end() ? RowError{} : RowError{INFINITY, differs - got.begin()};
}

}  // namespace

double ToleranceOf(DType dtype) {
  // A value near a tie may round either way, and FP8's steps are an eighth and a quarter.
  if (IsFp8(dtype)) return dtype == DType::kE4M3 ? 0.13 : 0.26;
  return dtype == DType::kF32 ? 3e-5 : 1.2e-2;
}

std::string Judge(const Operand& got, const Operand& want, double tolerance,
                  bool nan_rows_are_free) {
  if (got.dims != want.dims || got.ints.size() != want.ints.size()) {
    return Cat("is ", got.dims, ", expected ", want.dims, " and the same kind of number");
  }
  const int64_t columns = want.dims.rank() > 1 ? want.dims[want.dims.rank() - 1] : 1;
  const int64_t rows = want.dims.Count() / columns;
  const double floor = kFloorShare * TypicalMagnitude(want.floats);
  const auto compare = [&](int64_t row) {
    const auto of = [&](const auto& all) { return std::span(all).subspan(row * columns, columns); };
    if (!want.ints.empty()) return CompareInts(of(got.ints), of(want.ints));
    if (nan_rows_are_free &&
        std::ranges::any_of(of(want.floats), [](float x) { return std::isnan(x); })) {
      return RowError{};
    }
    return CompareFloats(of(got.floats), of(want.floats), floor);
  };

  std::vector<int64_t> wrong;
  RowError worst;
  int64_t worst_row = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const RowError found = compare(row);
    if (found.error <= tolerance) continue;
    wrong.push_back(row);
    if (found.error > worst.error) {
      worst = found;
      worst_row = row;
    }
  }
  if (wrong.empty()) return "";

  const auto show = [at = worst_row * columns + worst.column](const Operand& operand) {
    return operand.ints.empty() ? Cat(operand.floats[at]) : Cat(operand.ints[at]);
  };
  return Cat(wrong.size(), " of ", rows, " rows are wrong, from ", wrong.front(), " to ",
             wrong.back(), "; the worst is row ", worst_row, " with error ", worst.error,
             " (limit ", tolerance, "), whose column ", worst.column, " of ", columns, " is ",
             show(got), ", expected ", show(want));
}

std::optional<int64_t> FirstDifferentBits(const Operand& a, const Operand& b) {
  const size_t bytes = a.floats.size() * sizeof(float);
  const bool differ = bytes > 0 && std::memcmp(a.floats.data(), b.floats.data(), bytes) != 0;
  for (int64_t i = 0; differ && i < a.floats.size(); ++i) {
    if (std::bit_cast<uint32_t>(a.floats[i]) != std::bit_cast<uint32_t>(b.floats[i])) return i;
  }
  for (int64_t i = 0; i < a.ints.size(); ++i) {
    if (a.ints[i] != b.ints[i]) return i;
  }
  return std::nullopt;
}

}  // namespace moe::probe
