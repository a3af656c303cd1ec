// An MoE layer whose permuted rows hold more than 2^31 elements. It needs about 6 GiB.

#include <gtest/gtest.h>

#include <stdexcept>

#include "ops/select/kernel_table.h"
#include "ops/select/probe/judge.h"
#include "ops/select/selector.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace moe::conformance {
namespace {

using namespace probe;  // NOLINT(google-build-using-namespace)

using test::Must;

constexpr int64_t kTokens = 65537, kExperts = 8, kHidden = 4096, kWidth = 16;

// Runs the layer op by op in bf16. Every token goes to every expert.
class Layer {
 public:
  Layer(Device& device, KernelPolicy policy)
      : device_(device), selector_(device.kernels(), std::move(policy)) {}

  // The last token is the same whatever their number, and unlike the others.
  Operand LastRow(int64_t tokens, bool fused) {
    Random random;
    const Tensor w_in = Upload(DType::kBF16, random.Weights({kExperts, 2 * kWidth, kHidden}));
    const Tensor w_out = Upload(DType::kBF16, random.Weights({kExperts, kHidden, kWidth}));
    const Tensor last = Upload(DType::kBF16, random.Values({1, kHidden}));
    const Tensor x = Allocate(DType::kBF16, {tokens, kHidden}, 0x3C);
    Must(stream_->Copy(LastRowOf(x), last.data, last.bytes()));

    std::vector<int32_t> all(tokens * kExperts);
    for (int i = 0; i < all.size(); ++i) all[i] = i % kExperts;
    const Tensor ids = Upload(DType::kI32, Ints({tokens, kExperts}, all));
    const Tensor weights = Upload(DType::kF32, Filled(ids.dims, 0.25));
    const Tensor offsets = Allocate(DType::kI32, {kExperts + 1});
    const Tensor sources = Allocate(DType::kI32, {tokens * kExperts});
    const Tensor places = Allocate(DType::kI32, ids.dims);
    const Tensor rows = Allocate(DType::kBF16, {tokens * kExperts, kHidden});
    const Tensor pairs = Allocate(DType::kBF16, {tokens * kExperts, 2 * kWidth});
    const Tensor hidden = Allocate(DType::kBF16, {tokens * kExperts, kWidth});
    const Tensor y = Allocate(DType::kBF16, x.dims);

    Run("ep_prepare", {ids}, {offsets, sources, places}, {{"experts", kExperts}});
    if (fused && Select({FindOp("grouped_swiglu"), {}, {x, w_in, offsets, sources}, {hidden}})) {
      Run("grouped_swiglu", {x, w_in, offsets, sources}, {hidden});
    } else {
      Run("ep_dispatch", {x, offsets, sources, places}, {rows});
      Run("grouped_gemm", {rows, w_in, offsets}, {pairs});
      Run("swiglu", {pairs}, {hidden});
    }
    Run("grouped_gemm", {hidden, w_out, offsets}, {rows});
    Run("ep_combine", {rows, weights, places}, {y});

    std::vector<std::byte> bytes(last.bytes());
    Must(stream_->Copy(bytes.data(), LastRowOf(y), last.bytes()));
    Must(stream_->Synchronize());
    buffers_.clear();
    return Operand::Decode(last.dims, last.dtype, bytes.data());
  }

 private:
  static std::byte* LastRowOf(const Tensor& tensor) {
    return tensor.as<std::byte>() + tensor.bytes() - tensor.columns() * SizeOf(tensor.dtype);
  }

  Tensor Allocate(DType dtype, const Dims& dims, uint8_t fill = 0xFF) {
    Tensor tensor{.dtype = dtype, .dims = dims};
    tensor.data =
        buffers_.emplace_back(Must(device_.Allocate(tensor.bytes(), Memory::kDevice))).get();
    Must(stream_->Fill(tensor.data, fill, tensor.bytes()));
    return tensor;
  }

  Tensor Upload(DType dtype, const Operand& operand) {
    const Tensor tensor = Allocate(dtype, operand.dims);
    std::vector<std::byte> bytes(tensor.bytes());
    operand.Encode(dtype, bytes.data());
    Must(stream_->Copy(tensor.data, bytes.data(), tensor.bytes()));
    Must(stream_->Synchronize());
    return tensor;
  }

  const Variant* Select(Problem problem) const {
    problem.activation = DType::kBF16;
    return selector_.Select(problem).value_or(Choice{}).variant;
  }

  void Run(std::string_view op, const std::vector<Tensor>& inputs,
           const std::vector<Tensor>& outputs, const Attributes& attributes = {}) {
    const Problem problem{FindOp(op), attributes, inputs, outputs};
    const Variant* variant = Select(problem);
    if (variant == nullptr) throw std::runtime_error(Cat("no variant takes ", op));
    const Kernel kernel = Must(variant->prepare(problem));
    Call call{.workspace = Allocate(DType::kI32, {kernel.workspace_bytes / 4 + 1}).data};
    std::ranges::copy(inputs, call.inputs.begin());
    std::ranges::copy(outputs, call.outputs.begin());
    Must(Within(Cat(op, ", variant ", variant->name), stream_->Launch(kernel, call)));
    Must(Within(Cat(op, ", variant ", variant->name), stream_->Synchronize()));
  }

  Device& device_;
  Selector selector_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> stream_ = Must(device_.CreateStream(Priority::kNormal));
};

void ExpectLastTokenAsAlone(Device& device, const KernelPolicy& policy) {
  const std::unique_ptr<Device> cpu = Must(test::OpenDevice("cpu"));
  const Operand alone = Layer(*cpu, {.portable_only = true}).LastRow(1, false);
  for (const bool fused : {false, true}) {
    const Operand last = Layer(device, policy).LastRow(kTokens, fused);
    EXPECT_EQ(Judge(last, alone, ToleranceOf(DType::kBF16)), "")
        << (policy.portable_only ? "portable, " : "tuned, ") << (fused ? "fused" : "unfused");
  }
}

TEST(LargeOffsets, cpu) {
  if (!test::EnvironmentFlag("ENGINE_LARGE_TESTS")) GTEST_SKIP() << "needs ENGINE_LARGE_TESTS=1";
  ExpectLastTokenAsAlone(*Must(test::OpenDevice("cpu")), {});
}

TEST(LargeOffsets, cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const std::unique_ptr<Device> device, "cuda");
  ExpectLastTokenAsAlone(*device, {});
  ExpectLastTokenAsAlone(*device, {.portable_only = true});
}

}  // namespace
}  // namespace moe::conformance
