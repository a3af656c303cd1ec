#include "tests/engine/einsum/exact_einsum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

namespace moe::test {
namespace {

bool HasLabel(const std::string& labels, char label) {
  return labels.find(label) != std::string::npos;
}

// To so many bits after the point, with fewer below 2^least.
double RoundToBits(double value, int bits, int least) {
  const int exponent = (value == 0 ? least : std::max(std::ilogb(value), least)) - bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent);
}

}  // namespace

ExactEinsum::ExactEinsum(const std::string& equation, std::map<char, int64_t> extents)
    : extents_(std::move(extents)) {
  const size_t comma = equation.find(','), arrow = equation.find("->");
  a = equation.substr(0, comma);
  b = equation.substr(comma + 1, arrow - comma - 1);
  d = equation.substr(arrow + 2);
  for (const char label : a) {
    std::string& shared = HasLabel(d, label) ? batch : depth;
    (HasLabel(b, label) ? shared : rows) += label;
  }
  for (const char label : b) {
    if (!HasLabel(a, label)) columns += label;
  }
}

std::vector<int64_t> ExactEinsum::ShapeOf(const std::string& labels) const {
  std::vector<int64_t> shape;
  for (const char label : labels) shape.push_back(extents_.at(label));
  if (shape.empty()) shape.push_back(1);
  return shape;
}

int64_t ExactEinsum::CountOf(const std::string& labels) const {
  int64_t count = 1;
  for (const char label : labels) count *= extents_.at(label);
  return count;
}

std::vector<int64_t> ExactEinsum::PlacesOf(const std::string& all, const std::string& some) const {
  std::vector<int64_t> places = {0};
  for (const char label : all) {
    const int64_t stride = HasLabel(some, label) ? CountOf(some.substr(some.find(label) + 1)) : 0;
    const int64_t extent = extents_.at(label);
    std::vector<int64_t> finer;
    finer.reserve(places.size() * extent);
    for (const int64_t place : places) {
      for (int64_t i = 0; i < extent; ++i) finer.push_back(place + i * stride);
    }
    places = std::move(finer);
  }
  return places;
}

Labelled ExactEinsum::Draw(const std::string& labels, const std::vector<int>& powers) {
  Labelled x{labels, {}};
  for (const int64_t expert : PlacesOf(labels, batch)) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    // Cubed, so that blocks differ in their largest value.
    const double value = std::pow(std::ldexp(static_cast<double>(state_ >> 40), -23) - 1, 3);
    x.values.push_back(std::ldexp(RoundToBits(value, 7, -12), powers[expert % powers.size()]));
  }
  return x;
}

Labelled ExactEinsum::Product(const Labelled& x, const Labelled& y,
                              const std::string& labels) const {
  std::string summed;
  for (const char label : x.labels) {
    if (!HasLabel(labels, label)) summed += label;
  }
  const std::vector<int64_t> x_starts = PlacesOf(labels, x.labels);
  const std::vector<int64_t> y_starts = PlacesOf(labels, y.labels);
  const std::vector<int64_t> x_steps = PlacesOf(summed, x.labels);
  const std::vector<int64_t> y_steps = PlacesOf(summed, y.labels);
  Labelled result{labels, {}};
  for (size_t i = 0; i < x_starts.size(); ++i) {
    double sum = 0, magnitude = 0;
    for (size_t k = 0; k < x_steps.size(); ++k) {
      const double term = x.values[x_starts[i] + x_steps[k]] * y.values[y_starts[i] + y_steps[k]];
      sum += term;
      magnitude += std::abs(term);
    }
    result.values.push_back(sum);
    result.magnitudes.push_back(magnitude);
  }
  return result;
}

std::vector<float> ExactEinsum::AmaxOf(const Labelled& x) const {
  std::vector<float> amax(CountOf(batch));
  for (size_t i = 0; const int64_t expert : PlacesOf(x.labels, batch)) {
    amax[expert] = std::max(amax[expert], static_cast<float>(std::abs(x.values[i++])));
  }
  return amax;
}

Labelled ExactEinsum::Quantised(Labelled x, const ScaleTiles& tiles, bool e5m2,
                                const std::vector<float>& past) const {
  const std::vector<int64_t> experts = PlacesOf(x.labels, batch);
  const std::vector<int64_t> lines = PlacesOf(x.labels, tiles.lines);
  const std::vector<int64_t> depths = PlacesOf(x.labels, tiles.depth);
  const auto tile = [&](size_t i) {
    return std::array{experts[i], lines[i] / tiles.height, depths[i] / tiles.breadth};
  };
  std::map<std::array<int64_t, 3>, float> amaxes;
  for (size_t i = 0; i < x.values.size(); ++i) {
    float& amax = amaxes[tile(i)];
    amax = std::max(amax, static_cast<float>(std::abs(x.values[i])));
  }
  const float largest = e5m2 ? 57344 : 448;
  for (size_t i = 0; i < x.values.size(); ++i) {
    const float amax = !past.empty() && past[experts[i]] > 0 ? past[experts[i]] : amaxes[tile(i)];
    // In f32, since ties are common among bf16 values.
    const float scale = std::max(amax, 0x1p-40F) / largest;
    const float code = std::clamp(static_cast<float>(x.values[i]) * (1 / scale), -largest, largest);
    x.values[i] = scale * (e5m2 ? RoundToBits(code, 2, -14) : RoundToBits(code, 3, -6));
  }
  return x;
}

std::string ExactEinsum::Fault(std::span<const float> got, const Labelled& product, double of_value,
                               double of_sum) {
  if (got.size() != product.values.size()) return "the number of elements differs";
  for (size_t i = 0; i < got.size(); ++i) {
    const double wanted = product.values[i];
    const double bound = of_value * std::abs(wanted) + of_sum * product.magnitudes[i];
    if (std::abs(got[i] - wanted) <= bound) continue;
    std::ostringstream fault;
    fault << "element " << i << " of " << product.labels << " is " << got[i] << ", expected "
          << wanted << " within " << bound;
    return fault.str();
  }
  return "";
}

}  // namespace moe::test
