#pragma once

// Einsum as a loop over every combination of labels, in float64, and rounding to FP8 as
// docs/einsum.md says. It shares no code with the engine.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace moe::test {

struct Labelled {
  std::string labels;
  std::vector<double> values;
  // Of a product: the sums of its terms' magnitudes, which bound the rounding.
  std::vector<double> magnitudes = {};

  std::vector<float> floats() const { return {values.begin(), values.end()}; }
};

// Which elements share a scale, beside being of one expert.
struct ScaleTiles {
  std::string lines;  // The labels that are not summed, and how many of their combinations.
  int64_t height = INT64_MAX;
  std::string depth;  // Likewise for those that are.
  int64_t breadth = INT64_MAX;
};

class ExactEinsum {
 public:
  // `equation` has an arrow and no spaces.
  ExactEinsum(const std::string& equation, std::map<char, int64_t> extents);

  std::vector<int64_t> ShapeOf(const std::string& labels) const;
  int64_t CountOf(const std::string& labels) const;

  // Random values that bf16 holds. Expert e's are within 2^powers[e % size].
  Labelled Draw(const std::string& labels, const std::vector<int>& powers = {0});
  Labelled Product(const Labelled& x, const Labelled& y, const std::string& labels) const;

  // By expert.
  std::vector<float> AmaxOf(const Labelled& x) const;
  // An expert's entry in `past`, if it is above 0, takes the place of the amax.
  Labelled Quantised(Labelled x, const ScaleTiles& tiles, bool e5m2,
                     const std::vector<float>& past = {}) const;

  // The first element that is further from the product than `of_value` times its value and `of_sum`
  // times its terms' magnitudes, or nothing.
  static std::string Fault(std::span<const float> got, const Labelled& product, double of_value,
                           double of_sum);

  std::string a, b, d;
  std::string batch, rows, columns, depth;

 private:
  // For each combination of `all`, in order, its place among the combinations of `some`.
  std::vector<int64_t> PlacesOf(const std::string& all, const std::string& some) const;

  std::map<char, int64_t> extents_;
  uint64_t state_ = 1;
};

}  // namespace moe::test
