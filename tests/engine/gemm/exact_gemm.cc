#include "tests/engine/gemm/exact_gemm.h"

#include <cmath>
#include <functional>
#include <random>

namespace moe::test {
namespace {

using enum matmul::Operands;
using Scaling = GemmConfig::Scaling;

constexpr int kExactGroups = 3;
constexpr std::array<double, kExactGroups> kAlphas = {1.5, -2, 0.75};
constexpr std::array<double, kExactGroups> kBetas = {0, -0.5, 2};

struct Plain {
  Plain(int64_t height, int64_t width, const std::function<double(int64_t, int64_t)>& value)
      : rows(height), columns(width), elements(rows * columns) {
    for (int64_t i = 0; i < rows * columns; ++i) elements[i] = value(i / columns, i % columns);
  }

  double operator()(int64_t i, int64_t j) const { return elements[i * columns + j]; }
  Plain Turned(bool turn = true) const {
    if (!turn) return *this;
    return {columns, rows, [&](int64_t i, int64_t j) { return (*this)(j, i); }};
  }

  int64_t rows, columns;
  std::vector<double> elements;
};

// factor * x y'
Plain TimesTransposed(double factor, const Plain& x, const Plain& y) {
  return {x.rows, y.rows, [&](int64_t i, int64_t j) {
            double sum = 0;
            for (int64_t k = 0; k < x.columns; ++k) sum += x(i, k) * y(j, k);
            return factor * sum;
          }};
}

void Append(PackedGroups& packed, const Plain& matrix) {
  packed.values.insert(packed.values.end(), matrix.elements.begin(), matrix.elements.end());
  packed.ends.push_back(std::ssize(packed.values));
}

class ExactGroups {
 public:
  explicit ExactGroups(ExactGemm& gemm) : config_(gemm.config), to_(gemm.tensors) {}

  // Blank groups have no block scales.
  void AddBlank(int64_t m, int64_t n, int64_t k) {
    for (const int role : {int{kA}, int{DirectGemm::kGradA}}) to_[role].blank += m * k;
    for (const int role : {int{kB}, int{DirectGemm::kGradB}}) to_[role].blank += n * k;
    for (const int role : kResultRoles) to_[role].blank += m * n;
    for (const int role : {kAlpha, kBeta, kAScales, kBScales}) ++to_[role].blank;
  }

  void Add(int group, int64_t m, int64_t n, int64_t k) {
    const bool turn_a = config_.a.transposed, turn_b = !config_.b.transposed;
    const Plain a = AddFactor(config_.a, kA, kAScales, m, k, turn_a);
    const Plain b = AddFactor(config_.b, kB, kBScales, n, k, turn_b);
    const double alpha = config_.alpha ? kAlphas[group] : 1;
    const double beta = config_.adds_c ? kBetas[group] : 0;
    to_[kAlpha].values.push_back(alpha);
    to_[kBeta].values.push_back(beta);

    const Plain c =
        beta == 0 ? Plain(m, n, [](auto...) { return NAN; }) : Draw(config_.result, m, n);
    const Plain product = TimesTransposed(alpha, a, b);
    Append(to_[kC], c);
    Append(to_[DirectGemm::kD], {m, n, [&](int64_t i, int64_t j) {
                                   return product(i, j) + (beta == 0 ? 0 : beta * c(i, j));
                                 }});
    if (!config_.trains) return;
    const Plain dd = Draw(config_.result, m, n);
    Append(to_[DirectGemm::kGradD], dd);
    Append(to_[DirectGemm::kGradA], TimesTransposed(alpha, dd, b.Turned()).Turned(turn_a));
    Append(to_[DirectGemm::kGradB], TimesTransposed(alpha, dd.Turned(), a.Turned()).Turned(turn_b));
    Append(to_[DirectGemm::kGradC], {m, n, [&](int64_t i, int64_t j) { return beta * dd(i, j); }});
  }

  static constexpr std::array<int, 4> kResultRoles = {kC, DirectGemm::kD, DirectGemm::kGradD,
                                                      DirectGemm::kGradC};

 private:
  Plain Draw(DType dtype, int64_t rows, int64_t columns) {
    return {rows, columns, [&](auto...) {
              float value = std::uniform_real_distribution<float>(-2, 2)(random_);
              std::array<std::byte, sizeof value> bits{};
              Convert(DType::kF32, &value, dtype, bits.data(), 1);
              Convert(dtype, bits.data(), DType::kF32, &value, 1);
              return value;
            }};
  }

  // Stores codes and scales, and gives the values as lines x depth.
  Plain AddFactor(const GemmConfig::Factor& factor, int role, int scales_role, int64_t lines,
                  int64_t depth, bool turn) {
    Plain codes = Draw(factor.dtype, lines, depth);
    Append(to_[role], codes.Turned(turn));
    if (factor.scaling == Scaling::kNone) return codes;
    const bool whole = factor.scaling == Scaling::kGroup;
    const int64_t high = factor.scaling == Scaling::kVectors ? 1 : 128;
    const Plain scales(
        whole ? 1 : (lines + high - 1) / high, whole ? 1 : (depth + 127) / 128,
        [&](auto...) { return std::uniform_real_distribution<float>(0.5, 2)(random_); });
    Append(to_[scales_role], scales.Turned(turn));
    return {lines, depth, [&](int64_t i, int64_t k) {
              return codes(i, k) * (whole ? scales(0, 0) : scales(i / high, k / 128));
            }};
  }

  const GemmConfig& config_;
  std::array<PackedGroups, DirectGemm::kRoles>& to_;
  std::mt19937 random_{1};
};

}  // namespace

ExactGemm::ExactGemm(const GemmConfig& options, const GemmShape& shape) : config(options) {
  config.groups = kExactGroups;
  const auto add_size = [&](int role, const std::vector<int32_t>& sizes) -> GemmConfig::Size {
    if (sizes.size() == 1) return {sizes[0]};
    int64_t total = 0;
    if (config.offsets) tensors[role].values = {0};
    for (const int32_t size : sizes) {
      total += size;
      tensors[role].values.push_back(config.offsets ? total : size);
    }
    return {matmul::kRagged, total + 8};
  };
  config.m = add_size(kM, shape.m);
  config.n = add_size(kN, shape.n);
  config.k = add_size(kK, shape.k);
  const bool m = config.m.ragged(), n = config.n.ragged(), k = config.k.ragged();
  tensors[kA].ragged = tensors[DirectGemm::kGradA].ragged = m || k;
  tensors[kB].ragged = tensors[DirectGemm::kGradB].ragged = n || k;
  for (const int role : ExactGroups::kResultRoles) tensors[role].ragged = m || n;

  ExactGroups groups(*this);
  for (int g = 0; g < kExactGroups; ++g) {
    const auto of = [&](const std::vector<int32_t>& sizes) { return sizes[g % sizes.size()]; };
    if (g < shape.blank) {
      groups.AddBlank(of(shape.m), of(shape.n), of(shape.k));
    } else {
      groups.Add(g, of(shape.m), of(shape.n), of(shape.k));
    }
  }
}

std::string ExactGemm::Fault(int role, DType dtype, const std::vector<float>& got) const {
  // Some three roundings to the type, and for f32 the error of its sums.
  const double tolerance = dtype == DType::kF32 ? 2e-5 : dtype == DType::kF16 ? 1.5e-3 : 1.2e-2;
  const std::vector<double>& want = tensors[role].values;
  for (int64_t start = 0; const int64_t end : tensors[role].ends) {
    double squares = 0;
    for (int64_t i = start; i < end; ++i) squares += want[i] * want[i];
    for (int64_t i = start; i < end; ++i) {
      const double size = std::abs(want[i]) + std::sqrt(squares / (end - start));
      if (std::abs(got[i] - want[i]) <= tolerance * size) continue;
      return Cat("element ", i - start, " of the group at ", start, " is ", got[i], ", expected ",
                 want[i]);
    }
    start = end;
  }
  return "";
}

}  // namespace moe::test
