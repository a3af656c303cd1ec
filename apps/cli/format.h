#pragma once

#include <array>
#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

namespace moe::cli {

// Joins anything printable.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

inline std::string Fixed(double value, int decimals) {
  return Cat(std::fixed, std::setprecision(decimals), value);
}

// Columns of a table.
template <typename Cell>
std::string Left(const Cell& cell, int width) {
  return Cat(std::left, std::setw(width - 1), cell, " ");
}
template <typename Cell>
std::string Right(const Cell& cell, int width) {
  return Cat(" ", std::setw(width - 1), cell);
}

// "1 token", "2 tokens"
inline std::string Count(int64_t count, std::string_view noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

// "1.50 GiB"
inline std::string Bytes(int64_t bytes) {
  constexpr std::array kUnits = {" B", " KiB", " MiB", " GiB", " TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return Fixed(amount, unit == 0 ? 0 : 2) + kUnits[unit];
}

// "1.33 G", for a unit to follow.
inline std::string Metric(double amount) {
  constexpr std::array kPrefixes = {" ", " k", " M", " G", " T", " P"};
  size_t prefix = 0;
  for (; amount >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) amount /= 1000;
  return Cat(std::setprecision(3), amount, kPrefixes[prefix]);
}

}  // namespace moe::cli
