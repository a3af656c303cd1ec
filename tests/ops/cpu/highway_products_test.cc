// Products that are larger each way than a thread's piece, which the reference would take long
// over. Their factors are small whole numbers, so every sum is exact.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "ops/cpu/cpu_device.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {
namespace {

constexpr int64_t kRows = 450, kOuts = 534, kIns = 261;
constexpr float kUntouched = 0.5;

std::vector<float> WholeNumbers(int64_t count) {
  std::minstd_rand random(count);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

class HighwayProducts : public testing::TestWithParam<std::vector<int32_t>> {
 protected:
  // The sum of term(group, k) for k below `depth`, if the row is in use.
  template <typename Term>
  float OfRow(int64_t row, int64_t depth, Term term) const {
    if (row < offsets_.front() || row >= offsets_.back()) return kUntouched;
    const int64_t group = std::ranges::upper_bound(offsets_, row) - offsets_.begin() - 1;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += term(group, k);
    return sum;
  }

  float Weight(int64_t group, int64_t o, int64_t i) const {
    return weights_[(group * kOuts + o) * kIns + i];
  }

  // want(row, column) is asked for a sample that meets every row and every column.
  template <typename Want>
  void Expect(std::string_view op, const Tensor& a, const Tensor& b, const Dims& dims, Want want) {
    const int64_t columns = dims[dims.rank() - 1];
    for (const int threads : {1, 7}) {
      const std::unique_ptr<Device> device = OpenDevice(threads).value();
      const std::unique_ptr<Stream> stream = device->CreateStream(Priority::kNormal).value();
      std::vector<float> got(dims.Count(), kUntouched);
      Call call{{a, b, {offsets_.data(), DType::kI32, {groups_ + 1}}},
                {{{got.data(), DType::kF32, dims}}}};
      Problem problem{FindOp(op), {}, {call.inputs.begin(), call.inputs.end()}, {call.outputs[0]}};
      ASSERT_TRUE(CompleteAttributes(*problem.op, problem.attributes).ok());
      const Variant* variant = device->kernels().Part(problem);
      ASSERT_EQ(variant->name, "highway");
      const Kernel kernel = variant->prepare(problem).value();
      const Buffer workspace = device->Allocate(kernel.workspace_bytes, Memory::kDevice).value();
      call.workspace = workspace.get();
      ASSERT_TRUE(kernel.launch(*stream, call).ok());
      for (int64_t i = 0; i < got.size(); i += 97) {
        ASSERT_EQ(got[i], want(i / columns, i % columns))
            << op << " on " << threads << " threads, element " << i;
      }
    }
  }

  std::vector<int32_t> offsets_ = GetParam();
  const int64_t groups_ = std::ssize(offsets_) - 1;
  std::vector<float> x_ = WholeNumbers(kRows * kIns), dy_ = WholeNumbers(kRows * kOuts);
  std::vector<float> weights_ = WholeNumbers(groups_ * kOuts * kIns);
  const Tensor x_tensor_{x_.data(), DType::kF32, {kRows, kIns}};
  const Tensor dy_tensor_{dy_.data(), DType::kF32, {kRows, kOuts}};
  const Tensor weights_tensor_{weights_.data(), DType::kF32, {groups_, kOuts, kIns}};
};

TEST_P(HighwayProducts, AreExactAndKeepToTheRowsInUse) {
  Expect("grouped_gemm", x_tensor_, weights_tensor_, dy_tensor_.dims, [&](int64_t row, int64_t o) {
    return OfRow(row, kIns, [&](int64_t group, int64_t i) {
      return x_[row * kIns + i] * Weight(group, o, i);
    });
  });
  Expect("grouped_input_grad", dy_tensor_, weights_tensor_, x_tensor_.dims,
         [&](int64_t row, int64_t i) {
           return OfRow(row, kOuts, [&](int64_t group, int64_t o) {
             return dy_[row * kOuts + o] * Weight(group, o, i);
           });
         });
  Expect("grouped_weight_grad", dy_tensor_, x_tensor_, weights_tensor_.dims,
         [&](int64_t line, int64_t i) {
           const int64_t group = line / kOuts, o = line % kOuts;
           float sum = 0;
           for (int64_t row = offsets_[group]; row < offsets_[group + 1]; ++row) {
             sum += dy_[row * kOuts + o] * x_[row * kIns + i];
           }
           return sum;
         });
}

// The first offset is above 0 after later_offsets, which may also leave no group a row.
INSTANTIATE_TEST_SUITE_P(Offsets, HighwayProducts,
                         testing::Values(std::vector{0, 300}, std::vector{40, 43, 43, 440},
                                         std::vector{70, 70, 70}));

}  // namespace
}  // namespace moe::cpu
