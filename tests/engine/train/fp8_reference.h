#pragma once

// An MoE layer and its gradients in float64, with every product's operands rounded to FP8 as
// docs/fp8.md says. It shares no code with the engine.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/passes/fp8_recipe.h"

namespace moe::test {

struct Fp8LayerData {
  static constexpr int64_t kExperts = 4, kTopK = 2;
  // As a saved history has them: for w_in and then for w_out, the amax of the product's input, of
  // its gradient, and of the other factor of the weights' gradient.
  static constexpr int64_t kSlots = 6;

  int64_t tokens, hidden, width;
  std::vector<int32_t> ids;
  std::vector<float> x, mixing, dy, w_in, w_out;
};

// y, and each gradient under the engine's name for it.
using Fp8LayerResults = std::map<std::string, std::vector<float>>;

class Fp8Reference {
 public:
  // `past` is the delayed recipe's amax, by slot and expert, or empty.
  Fp8Reference(const Fp8LayerData& data, Fp8Recipe recipe, bool bf16, std::vector<float> past = {})
      : data_(data),
        recipe_(recipe),
        bf16_(bf16),
        past_(std::move(past)),
        amax_(kSlots * kExperts) {
    past_.resize(amax_.size());
    results_ = {{"y", std::vector<float>(data.x.size())},
                {"grad.x", std::vector<float>(data.x.size())},
                {"grad.mixing", std::vector<float>(data.mixing.size())}};
    for (expert_ = 0; expert_ < kExperts; ++expert_) RunExpert();
  }

  const Fp8LayerResults& results() const { return results_; }
  const std::vector<float>& amax() const { return amax_; }

 private:
  static constexpr int64_t kExperts = Fp8LayerData::kExperts, kSlots = Fp8LayerData::kSlots;
  static constexpr int64_t kBlock = 128;
  static constexpr int kWeights = -1;  // In place of a slot.

  struct Matrix {
    Matrix(int64_t height, int64_t breadth)
        : rows(height), columns(breadth), values(height * breadth) {}
    double& at(int64_t row, int64_t column) { return values[row * columns + column]; }

    int64_t rows, columns;
    std::vector<double> values;
  };

  // To so many bits after the point, with fewer below 2^least.
  static double Round(double value, int bits, int least) {
    const int exponent = (value == 0 ? least : std::max(std::ilogb(value), least)) - bits;
    return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent);
  }
  double Stored(double value) const { return Round(value, bf16_ ? 7 : 23, -126); }

  static Matrix Transposed(Matrix m) {
    Matrix result(m.columns, m.rows);
    for (int64_t i = 0; i < m.rows; ++i) {
      for (int64_t j = 0; j < m.columns; ++j) result.at(j, i) = m.at(i, j);
    }
    return result;
  }

  // Its blocks lie along the rows.
  Matrix Quantised(Matrix m, int slot) {
    if (recipe_ == Fp8Recipe::kNone) return m;
    const bool blocks = recipe_ == Fp8Recipe::kBlock;
    const int64_t height = !blocks ? m.rows : slot == kWeights ? kBlock : 1;
    const int64_t breadth = blocks ? kBlock : m.columns;
    for (int64_t top = 0; top < m.rows && m.columns > 0; top += height) {
      for (int64_t left = 0; left < m.columns; left += breadth) {
        std::vector<double*> tile;
        for (int64_t i = top; i < std::min(top + height, m.rows); ++i) {
          for (int64_t j = left; j < std::min(left + breadth, m.columns); ++j) {
            tile.push_back(&m.at(i, j));
          }
        }
        QuantiseTile(tile, slot);
      }
    }
    return m;
  }

  void QuantiseTile(const std::vector<double*>& tile, int slot) {
    float amax = 0;
    for (const double* value : tile) amax = std::max(amax, static_cast<float>(std::abs(*value)));
    if (recipe_ == Fp8Recipe::kDelayed && slot != kWeights) {
      amax_[slot * kExperts + expert_] = amax;
      if (const float past = past_[slot * kExperts + expert_]; past > 0) amax = past;
    }
    const bool e5m2 = recipe_ != Fp8Recipe::kBlock && slot % 3 == 1;
    const float largest = e5m2 ? 57344 : 448;
    // In f32, since ties are common among bf16 values.
    const float scale = std::max(amax, 0x1p-40F) / largest;
    for (double* value : tile) {
      const float scaled = std::clamp(static_cast<float>(*value) * (1 / scale), -largest, largest);
      *value = scale * (e5m2 ? Round(scaled, 2, -14) : Round(scaled, 3, -6));
    }
  }

  // a b', of the operands that have those slots.
  Matrix Product(const Matrix& left, int left_slot, const Matrix& right, int right_slot) {
    const Matrix a = Quantised(left, left_slot), b = Quantised(right, right_slot);
    Matrix result(a.rows, b.rows);
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < b.rows; ++j) {
        const double* p = a.values.data() + i * a.columns;
        const double* q = b.values.data() + j * a.columns;
        double sum = 0;
        for (int64_t k = 0; k < a.columns; ++k) sum += p[k] * q[k];
        result.at(i, j) = right_slot == kWeights ? Stored(sum) : sum;
      }
    }
    return result;
  }

  Matrix WeightsOf(const std::vector<float>& all, int64_t rows, int64_t columns) const {
    Matrix m(rows, columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      m.values[i] = Stored(all[expert_ * rows * columns + i]);
    }
    return m;
  }

  Matrix Gathered(const std::vector<float>& all, const std::vector<int64_t>& choices) const {
    Matrix m(std::ssize(choices), data_.hidden);
    for (int64_t row = 0; row < m.rows; ++row) {
      const int64_t token = choices[row] / Fp8LayerData::kTopK;
      for (int64_t j = 0; j < m.columns; ++j) m.at(row, j) = Stored(all[token * m.columns + j]);
    }
    return m;
  }

  void RunExpert() {
    std::vector<int64_t> choices;
    for (int64_t i = 0; i < std::ssize(data_.ids); ++i) {
      if (data_.ids[i] == expert_) choices.push_back(i);
    }
    const int64_t rows = std::ssize(choices), hidden = data_.hidden, width = data_.width;
    const Matrix w_in = WeightsOf(data_.w_in, 2 * width, hidden);
    const Matrix w_out = WeightsOf(data_.w_out, hidden, width);
    const Matrix x = Gathered(data_.x, choices), dy = Gathered(data_.dy, choices);

    Matrix h = Product(x, 0, w_in, kWeights);
    Matrix g = Product(dy, 4, Transposed(w_out), kWeights);
    Matrix a(rows, width), weighted(rows, width), dh(rows, 2 * width);
    for (int64_t row = 0; row < rows; ++row) {
      const double mixing = data_.mixing[choices[row]];
      double dmixing = 0;
      for (int64_t j = 0; j < width; ++j) {
        const double gate = h.at(row, j), up = h.at(row, width + j);
        const double sigmoid = 1 / (1 + std::exp(-gate));
        const double da = mixing * g.at(row, j);
        a.at(row, j) = Stored(gate * sigmoid * up);
        weighted.at(row, j) = Stored(mixing * gate * sigmoid * up);
        dmixing += g.at(row, j) * gate * sigmoid * up;
        dh.at(row, j) = Stored(da * up * sigmoid * (1 + gate * (1 - sigmoid)));
        dh.at(row, width + j) = Stored(da * gate * sigmoid);
      }
      results_["grad.mixing"][choices[row]] = static_cast<float>(dmixing);
    }
    Matrix y = Product(a, 3, w_out, kWeights);
    Matrix dx = Product(dh, 1, Transposed(w_in), kWeights);
    std::vector<float>& all_y = results_["y"];
    std::vector<float>& all_dx = results_["grad.x"];
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = choices[row] / Fp8LayerData::kTopK * hidden;
      for (int64_t j = 0; j < hidden; ++j) {
        all_y[first + j] += static_cast<float>(data_.mixing[choices[row]] * y.at(row, j));
        all_dx[first + j] += static_cast<float>(dx.at(row, j));
      }
    }
    Append("grad.w_in", Product(Transposed(dh), 1, Transposed(x), 2));
    Append("grad.w_out", Product(Transposed(dy), 4, Transposed(weighted), 5));
  }

  void Append(const std::string& name, const Matrix& m) {
    std::vector<float>& all = results_[name];
    all.insert(all.end(), m.values.begin(), m.values.end());
  }

  const Fp8LayerData& data_;
  Fp8Recipe recipe_;
  bool bf16_;
  std::vector<float> past_;
  std::vector<float> amax_;
  int64_t expert_ = 0;
  Fp8LayerResults results_;
};

}  // namespace moe::test
