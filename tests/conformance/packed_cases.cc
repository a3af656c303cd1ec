// The products with packed weights.

#include <algorithm>
#include <cmath>

#include "ops/select/probe/packed_builders.h"
#include "tests/conformance/case.h"

namespace moe::conformance {
namespace {

// Multiplications from which a case counts as heavy, and from which it needs a large machine.
constexpr int64_t kHeavyPacked = 700'000;
constexpr int64_t kLargePacked = 2'000'000;

// Runs make(routing, matrix, form, turn) for the problems that the products share.
template <typename Make>
void ForPackedProblems(Suite& suite, Make make) {
  Random& random = suite.random;
  int turn = 0;
  const auto add = [&](const Routing& routing, std::initializer_list<Matrix> matrices) {
    for (const Matrix matrix : matrices) {
      const int64_t work = (routing.rows_in_use + 8 * routing.experts) * matrix.out * matrix.in;
      if (work > kLargePacked && !suite.large) continue;
      for (const Packing packing : kPackings) {
        Case test = make(routing, matrix, PackedForm{packing, turn % 2 == 1}, turn / 2);
        test.heavy = work > kHeavyPacked;
        suite.run(test);
        ++turn;
      }
    }
  };
  add(Routing::Uniform(random, 0, 2, 4), {{64, 128}});
  add(Routing::Uniform(random, 3, 2, 4, /*drop_one_in=*/1), {{64, 128}});
  add(Routing::WithCounts(random, {5, 0, 14, 2, 0, 1}, 2),
      {{13, 32}, {67, 96}, {16, 128}, {11, 224}, {64, 320}, {8, 2880}, {192, 2880}, {256, 1024}});
  add(Routing::WithCounts(random, {1, 2, 3, 4, 7, 8, 12, 13, 16, 17, 32, 33}, 3), {{10, 160}});
  add(Routing::WithCounts(random, {2, 15}, 2), {{410, 128}});
  add(Routing::Uniform(random, 1, 8, 32), {{16, 128}, {384, 1024}});
  add(Routing::WithCounts(random, {97, 0, 200}, 2), {{12, 128}});
  add(Routing::WithCounts(random, {0, 1, 17, 255, 256, 257, 0, 63, 64, 65, 128, 129}, 4),
      {{9, 32}, {64, 64}, {128, 128}, {200, 288}, {192, 704}, {256, 1024}});
  add(Routing::WithCounts(random, {17, 2500, 0, 1, 256}, 2), {{256, 192}, {128, 1088}});
  add(Routing::Uniform(random, 100, 4, 130, /*drop_one_in=*/9), {{8, 32}, {128, 256}});
  // Several times as many tiles as a GPU has multiprocessors, so a persistent block takes several.
  add(Routing::Uniform(random, 1100, 8, 66), {{512, 192}});
}

// The values that a byte holds, as the formats' definitions give them.
std::vector<float> ValuesOfByte(Packing packing, int byte) {
  constexpr float kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  if (packing == Packing::kInt8) return {static_cast<float>(byte < 128 ? byte : byte - 256)};
  if (packing == Packing::kMxfp4) return {kE2m1[byte % 16], kE2m1[byte / 16]};
  const int low = byte % 16 - 8, high = byte / 16 - 8;
  return {static_cast<float>(low), static_cast<float>(high)};
}

// The identity picks each weight by itself, out of a matrix that has every byte.
Case EveryByte(Packing packing) {
  constexpr int64_t kOut = 16, kIn = 128, kGroups = kIn / kPackedGroup;
  Operand x = Filled({kIn, kIn}, 0), y = Filled({kIn, kOut}, 0);
  for (int64_t k = 0; k < kIn; ++k) x.floats[k * kIn + k] = 1;
  std::vector<int32_t> bytes;
  std::vector<float> scales(kOut * kGroups);
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = std::ldexp(1.F, 2 - static_cast<int>(i % 7));
  for (int64_t out = 0; out < kOut; ++out) {
    for (int64_t k = 0; k < kIn;) {
      bytes.push_back(static_cast<int32_t>((37 * bytes.size() + out / 4) % 256));
      for (const float value : ValuesOfByte(packing, bytes.back())) {
        y.floats[k * kOut + out] = value * scales[out * kGroups + k / kPackedGroup];
        ++k;
      }
    }
  }
  const PackedOperands weights(packing, {1, kOut, kIn}, bytes, scales);
  return {.name = Cat("every_", NameOf(packing), "_byte"),
          .inputs = {ByToken(x), weights.codes, Ints({2}, {0, kIn}), weights.scales},
          .attributes = AttributesOf(packing),
          .expected = {y}};
}

// The largest products, all of one sign, which a narrow partial sum would overflow on.
Case Extremes(Packing packing, int byte, float x) {
  constexpr int64_t kRows = 20, kOut = 16, kIn = 256;
  const PackedOperands weights(packing, {2, kOut, kIn},
                               std::vector(2 * kOut * kIn / CodesPerByte(packing), byte),
                               std::vector(2 * kOut * kIn / kPackedGroup, 0.25F));
  return {.name = Cat(NameOf(packing), "_all_", byte, "_by_", x),
          .inputs = {ByToken(Filled({kRows, kIn}, x)), weights.codes, Ints({3}, {0, 3, kRows}),
                     weights.scales},
          .attributes = AttributesOf(packing),
          .expected = {Filled({kRows, kOut}, ValuesOfByte(packing, byte)[0] * x * kIn / 4)}};
}

void PackedGemm(Suite& suite) {
  Random& random = suite.random;
  for (const Packing packing : kPackings) {
    suite.run(EveryByte(packing));
    for (const int byte :
         packing == Packing::kInt8 ? std::vector{0x7F, 0x80} : std::vector{0x00, 0x77, 0xFF}) {
      for (const float x : {-2.F, 1.F}) suite.run(Extremes(packing, byte, x));
    }

    const Routing routing = Routing::WithCounts(random, {3, 14}, 2);
    Case usual =
        PackedGemmCase(random, routing, {128, 128}, {.packing = packing, .any_scales = true});
    usual.name += "_any_rows_and_scales";
    usual.inputs[0] = routing.Rows(random, 128);
    // A group of zeros and a NaN, among few rows and among many.
    for (const int64_t row : {0, 5}) {
      std::fill_n(&usual.inputs[0].floats[row * 128 + 32], 32, 0);
      usual.inputs[0].floats[(row + 1) * 128 + 77] = NAN;
    }
    suite.run(usual);

    Case many = PackedGemmCase(random, Routing::WithCounts(random, {130}, 1), {64, 64},
                               {.packing = packing, .any_scales = true});
    many.name += "_any_scales";
    suite.run(many);

    // The rows before the first expert's must stay as they were.
    Case late = PackedGemmCase(random, Routing::WithCounts(random, {30, 9, 40}, 2), {16, 128},
                               {packing, true});
    late.name += "_from_a_later_row";
    late.inputs[2].ints = {35, 35, 39, 79};
    suite.run(late);
  }
  ForPackedProblems(suite, [&](const Routing& routing, Matrix matrix, PackedForm form, int) {
    return PackedGemmCase(random, routing, matrix, form);
  });
}

// One expert of int4 whose row i is all (nibbles[i] - 8) / 32.
PackedOperands FlatRows(const std::vector<int>& nibbles) {
  std::vector<int32_t> bytes;
  for (const int nibble : nibbles) bytes.insert(bytes.end(), kPackedGroup / 2, 0x11 * nibble);
  return {Packing::kInt4,
          {1, std::ssize(nibbles), kPackedGroup},
          bytes,
          std::vector(nibbles.size(), 1.F / kPackedGroup)};
}

float SiluOf(float x) { return x / (1 + std::exp(-x)); }

void PackedSwiglu(Suite& suite) {
  const PackedOperands weights = FlatRows({9, 6, 11, 12});
  Operand x = Filled({2, 32}, 2);
  std::fill_n(x.floats.begin(), 32, NAN);
  suite.run({.name = "by_hand",
             .inputs = {ByToken(x), weights.codes, Ints({2}, {0, 1}), ByToken(Ints({2}, {1, 0})),
                        weights.scales, Floats({1, 4}, {0, 5, -1, 0})},
             .attributes = AttributesOf(Packing::kInt4),
             .expected = {Floats({1, 2}, {SiluOf(2) * 5, SiluOf(1) * 8})},
             .rows_in_use = {{0, 1}}});
  ForPackedProblems(suite, [&](const Routing& routing, Matrix matrix, PackedForm form, int turn) {
    return PackedSwigluCase(suite.random, routing, matrix, form, turn % 4 != 1);
  });
}

// Every gate is 1 and every up 2, before a bias of 1. Every weight of the second matrix is -3 / 32.
Case RoutedByHand() {
  std::vector<int> nibbles(32, 9);
  nibbles.resize(64, 10);
  const PackedOperands in = FlatRows(nibbles), out = FlatRows(std::vector(32, 5));
  Attributes attributes = AttributesOf({.top_k = 1, .scale = 2});
  attributes.emplace("scheme", std::string("int4"));
  return {.name = "by_hand",
          .inputs = {ByToken(Filled({1, 32}, 1)), in.codes, out.codes, ByToken(Filled({1, 1}, 0)),
                     kAbsent, kAbsent, kAbsent, in.scales, out.scales, Filled({1, 64}, 1),
                     Filled({1, 32}, 0.5)},
          .attributes = attributes,
          .expected = {Ints({1, 1}, {0}), Floats({1, 1}, {2}),
                       Filled({1, 32}, 2 * (-3 * SiluOf(2) * 3 + 0.5F))}};
}

void PackedRoutedExperts(Suite& suite) {
  suite.run(RoutedByHand());
  struct Size {
    int64_t experts;
    int top_k;
    Matrix w_out;
  };
  constexpr Size kSizes[] = {{3, 3, {32, 32}},     {24, 2, {64, 96}},   {1024, 32, {32, 32}},
                             {60, 4, {288, 160}},  {12, 2, {2880, 64}}, {12, 2, {64, 2880}},
                             {10, 8, {2048, 768}}, {8, 4, {2880, 2880}}};
  Random& random = suite.random;
  for (int turn = 0; const Size& size : kSizes) {
    const int64_t each = size.w_out.out * size.w_out.in;
    if (each * size.experts > 200'000 && !suite.large) continue;
    for (const int64_t tokens : {1, 0, 2, 3, 5, 8, 1}) {
      if (each > kLargePacked / 2 && tokens != 1) continue;
      Case test = PackedRoutedExpertsCase(random, tokens, size.experts, size.w_out,
                                          {kPackings[turn % 3], turn % 4 < 2},
                                          {size.top_k, turn % 5 == 1, turn % 7 != 3, 2.5});
      if (turn % 5 == 2)
        test.inputs[5] = Routing::Uniform(random, tokens, size.top_k, size.experts).ids;
      if (turn++ % 2 == 0) test.inputs[6] = Ints({1}, {3});
      suite.run(test);
    }
  }
}

}  // namespace

CaseList PackedCases() {
  return {{"packed_gemm", PackedGemm},
          {"packed_routed_experts", PackedRoutedExperts},
          {"packed_swiglu", PackedSwiglu}};
}

}  // namespace moe::conformance
